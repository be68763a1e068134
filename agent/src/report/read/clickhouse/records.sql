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
            amount('gpu.workload.allocated.time', 1e9) AS held,
            amount('gpu.workload.unmeasured.time', 1e9) AS unmeasured,
            amount('gpu.workload.bridged.time', 1e9) AS bridged,
            amount('gpu.workload.busy.time', 1e9) AS busy,
            amount('gpu.workload.encoder.time', 1e9) AS encoder,
            amount('gpu.workload.decoder.time', 1e9) AS decoder,
            amount('gpu.workload.energy', 1e3) AS energy,
            amount('gpu.workload.memory.peak', 1) AS memory_peak,
            amount('gpu.workload.memory.time', 1) AS memory_time,
            amount('gpu.device.memory.limit', 1) AS device_memory,
            amount('gpu.device.observed.time', 1e9) AS observed,
            amount('gpu.device.unallocated.time', 1e9) AS unallocated,
            arrayExists(
                figure -> ifNull(figure, 0) < 0,
                [start_time, end_time, held, unmeasured, bridged, busy, encoder, decoder, energy, memory_peak, memory_time, device_memory, observed, unallocated]
            )
            OR ifNull(sequence < 1 OR ledger = '', false) AND sequence IS NOT NULL
            OR sequence IS NULL AND fields['log.record.uid'] = ''
            OR (fields['event.name'] = 'gpu.workload.usage') = (fields['gpu.owner.kind'] = '') AS is_damaged,
            -- An event's time is its record's end. That condition only spares ClickHouse the older parts.
            logged >= fromUnixTimestamp64Milli({from:Int64}) AS is_recent
        FROM {table:Identifier}
        WHERE ServiceName = 'gpuledger' AND fields['event.name'] IN ('gpu.workload.usage', 'gpu.device.usage')
    )
