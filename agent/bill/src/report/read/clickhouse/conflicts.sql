-- One row, if two records that bear on the period have one number and differ.
SELECT 1
FROM records
WHERE is_recent AND NOT is_damaged AND sequence IS NOT NULL AND start_time < {to:Int64}
GROUP BY ledger, sequence
HAVING min(content) != max(content)
LIMIT 1
