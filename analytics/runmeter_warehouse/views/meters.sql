WITH
    if(reference_label IS NULL AND reference IS NULL, m.count, 100 * m.count / nullIf(reference, 0)) AS value,
    arraySort(b -> b.2, arrayMap(
        b -> (b.1, coalesce(b.2[1], -inf), coalesce(b.2[2], inf)),
        JSONExtractKeysAndValues(coalesce(bands, ''), 'Array(Nullable(Float64))')
    )) AS limits
SELECT
    m.run_id AS run_id,
    nullIf(toString(m.step), '') AS step,
    toString(m.label) AS label,
    m.count AS count,
    -- Talend's reference is a running total over all the passes of a loop.
    coalesce(if(talend.run_id = '', m.summed_reference, m.greatest_reference), in_step.total, in_run.total) AS reference,
    m.count / nullIf(reference, 0) AS ratio,
    -- Of the bands that hold the value, the one that starts highest. Rounding down closes
    -- the gaps that whole-number bands leave, such as 0-30 and 31-60.
    nullIf(arrayLast(
        b -> b.2 <= value AND (value <= b.3 OR (floor(value) = b.3 AND has(limits.2, b.3 + 1))), limits
    ).1, '') AS band,
    reference_label,
    bands
FROM meter_totals AS m
LEFT ANY JOIN (SELECT run_id, step, label, toNullable(count) AS total FROM meter_totals) AS in_step
    ON in_step.run_id = m.run_id AND in_step.step = m.step AND in_step.label = m.reference_label
LEFT ANY JOIN (SELECT run_id, label, toNullable(toInt64(least(sum(toInt128(count)), 9223372036854775807))) AS total FROM meter_totals GROUP BY run_id, label) AS in_run
    ON in_run.run_id = m.run_id AND in_run.label = m.reference_label
LEFT ANY JOIN (SELECT run_id FROM run_folds WHERE source = 'talend') AS talend ON talend.run_id = m.run_id
