WITH 9223372036854775807 AS most
SELECT
    run_id, step, label,
    toInt64(least(sum(toInt128(materialize(latest).count)), most)) AS count,
    max(f.reference) AS reference_label,
    max(f.reference_count) AS greatest_reference,
    -- Each execution has its own reference, which its workers repeat.
    if(
        greatest_reference IS NULL,
        NULL,
        toInt64(least(arraySum(maxMap([part], [toInt128(ifNull(f.reference_count, 0))]).2), most))
    ) AS summed_reference,
    max(f.bands) AS bands
FROM meter_folds AS f FINAL
GROUP BY run_id, step, label
