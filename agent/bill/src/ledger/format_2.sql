ALTER TABLE records ADD unresolved INTEGER;
ALTER TABLE records ADD record_interval INTEGER;
ALTER TABLE records ADD uptime INTEGER;
ALTER TABLE records ADD owners_at_stop INTEGER;
ALTER TABLE records ADD skipped INTEGER;
ALTER TABLE open_records ADD unresolved INTEGER;
ALTER TABLE open_records ADD record_interval INTEGER;
ALTER TABLE open_records ADD uptime INTEGER;
ALTER TABLE open_records ADD owners_at_stop INTEGER;
ALTER TABLE open_records ADD skipped INTEGER;

CREATE TABLE former_ledgers (id TEXT NOT NULL, shift INTEGER NOT NULL) STRICT;
