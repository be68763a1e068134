//! The Collector's configs.

use serde_json::{Value, json};

use super::deploy;

/// No Collector with a file exporter is packaged, so this holds the config to what its source says.
#[test]
fn the_collector_holds_no_record_in_memory_once_it_has_acknowledged_it() {
    let text = std::fs::read_to_string(deploy("collector.yaml")).unwrap();
    let config: Value = serde_saphyr::from_str(&text).unwrap();
    let logs = &config["service"]["pipelines"]["logs"];
    // These two pass a request on before they return, which `batch` does not.
    assert_eq!(
        logs["processors"],
        json!(["memory_limiter", "k8sattributes"])
    );
    assert_eq!(logs["exporters"], json!(["file/events"]));
    let file = &config["exporters"]["file/events"];
    assert!(file["rotation"].is_object(), "without rotation it buffers");
    assert_eq!(file["rotation"]["max_backups"], 0, "old files are deleted");
    assert_eq!(
        file["rotation"]["max_days"],
        Value::Null,
        "old files are deleted"
    );
    let keys: Vec<_> = file.as_object().unwrap().keys().collect();
    assert_eq!(
        keys,
        ["path", "rotation"],
        "a queue or compression can buffer"
    );
}

#[test]
fn the_collector_acknowledges_only_what_clickhouse_has_written() {
    let text = std::fs::read_to_string(deploy("collector-clickhouse.yaml")).unwrap();
    let config: Value = serde_saphyr::from_str(&text).unwrap();
    assert_eq!(
        config["service"]["pipelines"]["logs"],
        json!({"exporters": ["clickhouse"]})
    );
    let exporter = &config["exporters"]["clickhouse"];
    assert_eq!(exporter["sending_queue"]["enabled"], false);
    assert_eq!(exporter["connection_params"]["wait_for_async_insert"], "1");
}
