-- The records that bear on the period, without their repeats, GPU by GPU.
-- A line has an account's labels once, and then the figures of a month of its records. -1 is absent.
SELECT concat('[', toJSONString(labels), ',', toJSONString(uid), ',', toString(groupArray(figures)), ']')
FROM (
    SELECT
        gpu,
        node,
        start_time,
        arrayMap(name -> fields[name], {labels:Array(String)}) AS labels,
        if(sequence IS NULL, fields['log.record.uid'], '') AS uid,
        arrayMap(figure -> ifNull(figure, -1), arrayConcat([sequence, start_time, end_time], amounts)) AS figures
    FROM records
    WHERE is_recent AND NOT is_damaged
        AND start_time < {to:Int64} AND (start_time >= {from:Int64} OR end_time > {from:Int64})
    LIMIT 1 BY if(sequence IS NULL, uid, ledger), sequence, if(sequence IS NULL, 0, content)
)
GROUP BY gpu, node, labels, uid, intDiv(start_time, 30 * 86400000)
ORDER BY gpu, node
