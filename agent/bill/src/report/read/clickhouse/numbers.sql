-- Each ledger's unbroken runs of numbers. Within a run, a number less its rank stays the same.
SELECT concat('[', toJSONString(ledger), ',', toJSONString(any(node)), ',', toString([
    min(sequence), max(sequence), min(start_time), argMin(end_time, sequence), argMax(end_time, sequence)
]), ']')
FROM (
    SELECT ledger, node, sequence, start_time, end_time, sequence - dense_rank() OVER (PARTITION BY ledger ORDER BY sequence) AS run
    FROM records
    WHERE sequence IS NOT NULL AND NOT is_damaged
)
GROUP BY ledger, run
