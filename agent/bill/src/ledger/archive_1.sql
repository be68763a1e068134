CREATE TABLE ledgers (id INTEGER PRIMARY KEY, uuid TEXT NOT NULL UNIQUE, outline TEXT NOT NULL) STRICT;

CREATE TABLE labels (id INTEGER PRIMARY KEY, json TEXT NOT NULL, digest BLOB NOT NULL UNIQUE) STRICT;

-- A period's records lie together. Two records that differ under one number are both kept.
CREATE TABLE records (
    day INTEGER NOT NULL, ledger INTEGER NOT NULL, sequence INTEGER NOT NULL, digest INTEGER NOT NULL,
    labels INTEGER NOT NULL, start_time INTEGER NOT NULL, end_time INTEGER NOT NULL,
    held INTEGER, unmeasured INTEGER, bridged INTEGER, observed INTEGER, unallocated INTEGER, busy INTEGER,
    apportioned INTEGER, encoder INTEGER, decoder INTEGER, unrequested INTEGER, energy INTEGER,
    memory_peak INTEGER, device_memory INTEGER, memory_time INTEGER,
    unresolved INTEGER, record_interval INTEGER, uptime INTEGER, owners_at_stop INTEGER, skipped INTEGER,
    PRIMARY KEY (day, ledger, sequence, digest)
) STRICT, WITHOUT ROWID;

CREATE TABLE open_records (
    ledger INTEGER NOT NULL,
    labels INTEGER NOT NULL, start_time INTEGER NOT NULL, end_time INTEGER NOT NULL,
    held INTEGER, unmeasured INTEGER, bridged INTEGER, observed INTEGER, unallocated INTEGER, busy INTEGER,
    apportioned INTEGER, encoder INTEGER, decoder INTEGER, unrequested INTEGER, energy INTEGER,
    memory_peak INTEGER, device_memory INTEGER, memory_time INTEGER,
    unresolved INTEGER, record_interval INTEGER, uptime INTEGER, owners_at_stop INTEGER, skipped INTEGER
) STRICT;
CREATE INDEX open_records_of_ledger ON open_records (ledger);

CREATE TABLE members (
    id TEXT PRIMARY KEY, node TEXT NOT NULL, since INTEGER NOT NULL, heard INTEGER, gone INTEGER, cursor TEXT, refused INTEGER
) STRICT;
