-- A SQLite index in ledger format 1, with a gap, an override, a delete marker, a partial row and a move record.
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE _freshet_meta (name TEXT PRIMARY KEY, value BIGINT NOT NULL);
INSERT INTO _freshet_meta VALUES('format',1);
INSERT INTO _freshet_meta VALUES('id',700296455510825643);
INSERT INTO _freshet_meta VALUES('created_ms',1798174837614);
INSERT INTO _freshet_meta VALUES('log',2);
INSERT INTO _freshet_meta VALUES('table',1);
INSERT INTO _freshet_meta VALUES('load',0);
CREATE TABLE _freshet_topics (name TEXT PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO _freshet_topics VALUES('stored','{"revision":2,"log":2,"kafka_id":"62XmcFkSSB2Wc9rJwkKtYw","partitions":1,"split":null,"auto_pause":null,"failure":null,"listing":"configured","stopped":null,"overrides":{"tablet.row.size":{"value":"100","by":"ops","at_ms":1798174840147}},"jump_requests":{"count":0,"forced":0},"cursor":{"control_id":"YZ4xoItaQnyZ2514/cwynQ","next":{"4":1},"outcomes":[{"id":"a88dfdfd32254d3a152effbe146d911e","refusal":null}]}}');
CREATE TABLE _freshet_controllers (id TEXT PRIMARY KEY, seen_ms BIGINT NOT NULL, state TEXT NOT NULL);
CREATE TABLE _freshet_tables (name TEXT PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO _freshet_tables VALUES('t','{"id":1,"name":"t","sql_name":"t","columns":[{"name":"id","sql_name":"id","ty":"int53","sql_type":"INTEGER","is_adopted":false},{"name":"n","sql_name":"n","ty":"int53","sql_type":"INTEGER","is_adopted":false},{"name":"large","sql_name":"large","ty":"text","sql_type":"TEXT","is_adopted":false}],"key":[0],"origins":[{"topic":"stored","source":"t","key_schema":null}],"indexes":{"by_n":{"sql_name":"t_by_n_idx","columns":["n"]}},"floor":null,"horizon_ms":0}');
CREATE TABLE _freshet_partitions (log BIGINT, partition_id BIGINT, owner TEXT, state TEXT NOT NULL,
             PRIMARY KEY (log, partition_id));
INSERT INTO _freshet_partitions VALUES(2,0,NULL,'{"epoch":2,"owner":null,"start":0,"head":25,"open":null,"gaps":[{"skipped":[5,25],"next":9,"open":null,"opened_ms":1798174838348,"complete_ms":1798174838069,"paced_from":null,"advanced_ms":1798174841168}],"lost":[],"segments":2,"caught_up":true,"jumps":1,"jumped_ms":1798174838348,"collisions":0,"jump_request":0,"refused":null,"end":25,"held":0,"watermark_ms":1798174841133,"record_ms":1798174837590,"source_ms":0}');
CREATE TABLE _freshet_segments (log BIGINT, partition_id BIGINT, from_offset BIGINT, to_offset BIGINT NOT NULL,
             records BIGINT NOT NULL, bytes BIGINT NOT NULL, PRIMARY KEY (log, partition_id, from_offset)) WITHOUT ROWID;
INSERT INTO _freshet_segments VALUES(2,0,0,5,5,343);
INSERT INTO _freshet_segments VALUES(2,0,5,9,4,264);
CREATE TABLE _freshet_notes (table_id BIGINT, key BLOB, newest_ms BIGINT NOT NULL, live BIGINT NOT NULL,
             unresolved BIGINT NOT NULL, history BLOB NOT NULL, PRIMARY KEY (table_id, key)) WITHOUT ROWID;
INSERT INTO _freshet_notes VALUES(1,X'028000000000000001',1798174837590,0,0,X'01c89d94b9d568010200000001acad94b9d5680002000400010400000001acad94b9d568000200040009028000000000000004030201c89d94b9d5680102000000020202000101c89d94b9d56801020000000204036f6e65000101c89d94b9d5680102000000020000');
INSERT INTO _freshet_notes VALUES(1,X'028000000000000002',1798174836580,0,0,X'01c89d94b9d568010200010001c89d94b9d5680002000200010401c89d94b9d5680002000200000000');
INSERT INTO _freshet_notes VALUES(1,X'028000000000000003',1798174836580,1,1,X'01c89d94b9d568010200030000030201c89d94b9d56801020003000100010000000101c89d94b9d5680102000300010000');
CREATE TABLE IF NOT EXISTS "t" ("id" INTEGER, "n" INTEGER, "large" TEXT, _freshet_version BLOB, PRIMARY KEY ("id"));
INSERT INTO t VALUES(3,3,NULL,X'000001a2ab92876400000000000000010000000200000000000000000000000300000000');
INSERT INTO t VALUES(10,10,'x',X'000001a2ab928d3500000000000000010000000200000000000000000000000500000000');
INSERT INTO t VALUES(11,11,'x',X'000001a2ab928d3500000000000000010000000200000000000000000000000600000000');
INSERT INTO t VALUES(12,12,'x',X'000001a2ab928d3500000000000000010000000200000000000000000000000700000000');
INSERT INTO t VALUES(13,13,'x',X'000001a2ab928d3500000000000000010000000200000000000000000000000800000000');
CREATE INDEX _freshet_notes_unresolved ON _freshet_notes (table_id, unresolved) WHERE unresolved > 0;
CREATE INDEX "t_by_n_idx" ON "t" ("n");
COMMIT;
