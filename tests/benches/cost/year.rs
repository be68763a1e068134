//! Gives a real ledger a year or a month of hourly records, modelled on the last ones that the agent wrote.

use gpuledger_tests::StateFolder;

pub const HOURS: i64 = 365 * 24;
/// The columns that grow with a record's length.
const AMOUNTS: [&str; 12] = [
    "held",
    "unmeasured",
    "bridged",
    "busy",
    "apportioned",
    "encoder",
    "decoder",
    "unrequested",
    "energy",
    "memory_time",
    "observed",
    "unallocated",
];

/// Replaces its records, and returns how many it has then. Each pod is replaced every day, so the
/// labels take room too. Amounts are scaled to an hour. Those that the clock gives vary by a millisecond, and the others by half.
pub fn fill(folder: &StateFolder, pods: usize, hours: i64) -> i64 {
    let columns = AMOUNTS.join(", ");
    let sums = AMOUNTS
        .map(|name| format!("sum({name}) * 3600000.0 / sum(end_time - start_time) AS {name}"));
    let varied = AMOUNTS.map(|name| match name {
        "held" | "observed" | "unallocated" => {
            format!("CAST(round({name} / 1e9) * (1e9 + random() / 3e16) AS INTEGER)")
        }
        _ => format!("CAST({name} * (0.75 + random() / 3.7e19) AS INTEGER)"),
    });
    let (sums, varied) = (sums.join(", "), varied.join(", "));
    folder.change(&format!(
        r#"BEGIN;
        CREATE TEMP TABLE models AS
            SELECT row_number() OVER () AS n, labels, json, json ->> '$."k8s.pod.uid"' IS NOT NULL AS is_pod,
                max(memory_peak) AS memory_peak, device_memory, {sums}
            FROM records JOIN labels ON labels.id = records.labels
            GROUP BY labels HAVING max(end_time) = (SELECT max(end_time) FROM records);
        CREATE TEMP TABLE hours AS
            WITH RECURSIVE counted(hour) AS (SELECT 0 UNION ALL SELECT hour + 1 FROM counted LIMIT {hours})
            SELECT hour, (first + hour - {hours}) * 3600000 AS start, last_id + hour / 24 * accounts AS ids
            FROM counted, (SELECT min(start_time) / 3600000 AS first FROM records),
                (SELECT max(id) AS last_id FROM labels), (SELECT count(*) AS accounts FROM models);
        INSERT INTO labels (id, json)
            SELECT ids + n, json_set(json, '$."k8s.pod.uid"', lower(hex(randomblob(18))))
            FROM hours CROSS JOIN models WHERE hour % 24 = 0 AND is_pod;
        DELETE FROM undelivered;
        DELETE FROM records;
        INSERT INTO records (labels, start_time, end_time, memory_peak, device_memory, {columns})
            SELECT iif(is_pod, ids + n, labels), start, start + 3600000, memory_peak, device_memory, {varied}
            FROM hours CROSS JOIN models;
        UPDATE ledger SET next_sequence = (SELECT max(sequence) + 1 FROM records);
        COMMIT;
        PRAGMA wal_checkpoint(TRUNCATE);"#
    ));
    // Each GPU is shared by 13 pods, so an hour has minutes of each one's time.
    let of_pods = "records WHERE held > 60e9 AND busy > 0";
    assert_eq!(
        folder.count(of_pods),
        hours * pods as i64,
        "records of busy pods"
    );
    let distinct = folder.count(&format!("(SELECT DISTINCT labels FROM {of_pods})"));
    assert_eq!(distinct, hours / 24 * pods as i64, "pods");
    folder.count("records")
}
