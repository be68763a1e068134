-- Each GPU's own last record before the period, and its first after it. They show the holes that an edge cuts.
SELECT toJSONString(argMin(fields, if(start_time < {from:Int64}, -end_time, start_time)))
FROM records
WHERE NOT is_damaged AND fields['gpu.device.observed.time'] != ''
    AND (start_time < {from:Int64} AND end_time <= {from:Int64} OR start_time >= {to:Int64})
GROUP BY ledger, node, gpu, start_time < {from:Int64}
