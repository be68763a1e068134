-- The agent's records in the Collector's table, with their repeats. The other queries go on from here.
-- A figure is NULL if it is absent, and -1 if it is wrong.
WITH
    (name, scale) -> if(
        LogAttributes[name] = '',
        NULL,
        if(
            ifNull(toFloat64OrNull(LogAttributes[name]) * scale BETWEEN 0 AND 9e18, false),
            accurateCastOrNull(round(toFloat64OrZero(LogAttributes[name]) * scale), 'Int64'),
            -1
        )
    ) AS amount,
    name -> toUnixTimestamp64Milli(parseDateTime64BestEffortOrNull(LogAttributes[name], 3, 'UTC')) AS date,
    records AS (
        SELECT
            LogAttributes AS fields,
            Timestamp AS logged,
            fields['gpu.ledger.id'] AS ledger,
            fields['k8s.node.name'] AS node,
            if(fields['hw.parent'] = '', fields['hw.id'], fields['hw.parent']) AS gpu,
            amount('gpu.record.sequence', 1) AS sequence,
            ifNull(date('gpu.usage.start'), -1) AS start_time,
            ifNull(date('gpu.usage.end'), -1) AS end_time,
            [{figures}] AS amounts,
            cityHash64(arrayMap(name -> fields[name], {labels:Array(String)}), start_time, end_time, toString(amounts)) AS content,
            arrayExists(figure -> ifNull(figure, 0) < 0, arrayConcat([start_time, end_time], amounts))
            OR ifNull(sequence < 1 OR ledger = '', false) AND sequence IS NOT NULL
            OR sequence IS NULL AND fields['log.record.uid'] = ''
            OR (fields['event.name'] = 'gpu.workload.usage') = (fields['gpu.owner.kind'] = '') AS is_damaged,
            -- An event's time is its record's end. That condition only spares ClickHouse the older parts.
            logged >= fromUnixTimestamp64Milli({from:Int64}) AS is_recent
        FROM {table:Identifier}
        WHERE ServiceName = 'gpuledger' AND fields['event.name'] IN ('gpu.workload.usage', 'gpu.device.usage')
    )
