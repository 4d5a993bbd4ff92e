SELECT
    run_id, step, label,
    sum(total) AS count,
    max(p.reference) AS reference_label,
    max(p.reference_count) AS reference_count,
    max(p.bands) AS bands
FROM
(
    SELECT
        run_id, step, label,
        max(f.latest).count AS total,
        max(f.reference) AS reference,
        max(f.reference_count) AS reference_count,
        max(f.bands) AS bands
    FROM meter_folds AS f
    GROUP BY run_id, step, label, emitter, part
) AS p
GROUP BY run_id, step, label
