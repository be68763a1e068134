CREATE TABLE ledger (
    id TEXT NOT NULL,
    next_sequence INTEGER NOT NULL,
    run TEXT,
    boot_id TEXT,
    checkpoint_time INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE labels (id INTEGER PRIMARY KEY, json TEXT NOT NULL) STRICT;

CREATE TABLE records (
    sequence INTEGER PRIMARY KEY,
    labels INTEGER NOT NULL, start_time INTEGER NOT NULL, end_time INTEGER NOT NULL, memory_peak INTEGER,
    held INTEGER, unmeasured INTEGER, bridged INTEGER, busy INTEGER, apportioned INTEGER,
    encoder INTEGER, decoder INTEGER, unrequested INTEGER, energy INTEGER, memory_time INTEGER,
    observed INTEGER, unallocated INTEGER, device_memory INTEGER
) STRICT;

CREATE TABLE open_records (
    labels INTEGER NOT NULL, start_time INTEGER NOT NULL, end_time INTEGER NOT NULL, memory_peak INTEGER,
    held INTEGER, unmeasured INTEGER, bridged INTEGER, busy INTEGER, apportioned INTEGER,
    encoder INTEGER, decoder INTEGER, unrequested INTEGER, energy INTEGER, memory_time INTEGER,
    observed INTEGER, unallocated INTEGER, device_memory INTEGER
) STRICT;

CREATE TABLE undelivered (sequence INTEGER PRIMARY KEY) STRICT;

CREATE TABLE marks (
    labels INTEGER NOT NULL, time INTEGER NOT NULL, uptime INTEGER NOT NULL, share REAL, millijoules INTEGER
) STRICT;
