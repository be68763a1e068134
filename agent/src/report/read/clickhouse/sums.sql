-- Drops the repeats, and adds up the rest by the labels that the bill needs. `sums.rs` has the same rules.
SELECT
    labels,
    min(start_time) AS start,
    max(end_time) AS end,
    toString(sum(toUInt128(own_held))) AS held_sum,
    toString(sum(toUInt128(own_unmeasured))) AS unmeasured_sum,
    toString(sum(toUInt128(greatest(greatest(own_held - own_unmeasured, 0) - used, 0)))) AS idle_sum,
    toString(sum(toUInt128(if(is_prepaid, used, 0)))) AS prepaid_sum,
    toString(sum(intDiv(toUInt128(occupied) * toUInt128(greatest(length - used, 0)), toUInt128(greatest(length, 1))))) AS idle_memory_sum,
    toString(sum(toUInt128(if(is_prepaid, own_held, greatest(own_held, used))))) AS max_sum,
    toString(sum(toUInt128(busy))) AS busy_sum,
    toString(sum(toUInt128(energy))) AS energy_sum,
    toString(sum(toUInt128(observed))) AS observed_sum,
    toString(sum(toUInt128(unallocated))) AS unallocated_sum,
    max(memory_peak) AS peak,
    device_memory
FROM (
    SELECT
        arrayMap(name -> fields[name], {labels:Array(String)}) AS labels,
        ifNull(held, 0) AS own_held,
        ifNull(unmeasured, if(busy IS NULL, own_held, 0)) AS own_unmeasured,
        greatest(ifNull(busy, 0), ifNull(encoder, 0), ifNull(decoder, 0)) AS used,
        fields['gpu.owner.kind'] = 'pod' AND fields['gpu.resource.name'] != ''
        AND (fields['slurm.job.id'] != '' OR fields['batch.job.id'] != '') AS is_prepaid,
        if(busy IS NULL OR own_held > 0 OR is_prepaid, 0, ifNull(memory_time, 0)) AS occupied,
        greatest(end_time - start_time, 0) * 1000000 AS length,
        start_time, end_time, busy, energy, observed, unallocated, memory_peak, device_memory
    FROM records
    WHERE is_recent AND is_in_period AND NOT is_odd
    LIMIT 1 BY if(sequence IS NULL, fields['log.record.uid'], ledger), sequence
)
GROUP BY labels, device_memory, if({by_day:UInt8}, toDate(fromUnixTimestamp64Milli(start_time), {zone:String}), toDate(0))
FORMAT JSONEachRow
