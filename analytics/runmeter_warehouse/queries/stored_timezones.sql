-- Which zones have been assumed for stored runs?
SELECT DISTINCT timezone FROM run_folds WHERE timezone IS NOT NULL AND timezone != {other_than:String}
