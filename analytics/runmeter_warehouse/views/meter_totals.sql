SELECT
    run_id, step, label,
    sum(materialize(latest).count) AS count,
    max(f.reference) AS reference_label,
    max(f.reference_count) AS reference_count,
    max(f.bands) AS bands
FROM meter_folds AS f FINAL
GROUP BY run_id, step, label
