-- Made by scripts/check-upgrade.sh --store-fixtures. tests/it/stored.rs describes it.
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE _freshet_meta (name TEXT PRIMARY KEY, value BIGINT NOT NULL);
INSERT INTO _freshet_meta VALUES('format',1);
INSERT INTO _freshet_meta VALUES('id',5960344986473389518);
INSERT INTO _freshet_meta VALUES('created_ms',1798277068355);
INSERT INTO _freshet_meta VALUES('log',2);
INSERT INTO _freshet_meta VALUES('table',2);
INSERT INTO _freshet_meta VALUES('load',0);
INSERT INTO _freshet_meta VALUES('revision',2);
INSERT INTO _freshet_meta VALUES('archive',0);
CREATE TABLE _freshet_topics (name TEXT PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO _freshet_topics VALUES('stored.shop','{"revision":2,"log":2,"kafka_id":"b2RxRL05Taqq7JbTmttqfg","partitions":1,"split":null,"auto_pause":null,"failure":null,"listing":"configured","stopped":null,"overrides":{"tablet.row.size":{"value":"100","by":"someone@host","at_ms":1798277070867}},"jump_requests":{"count":0,"forced":0},"cursor":{"control_id":"EpzrXsMOT0iiJkosKRpJhg","next":{"3":1},"outcomes":[{"id":"c9da17fd6efd9dc944000426331b9304","refusal":null}]}}');
CREATE TABLE _freshet_controllers (id TEXT PRIMARY KEY, seen_ms BIGINT NOT NULL, state TEXT NOT NULL);
INSERT INTO _freshet_controllers VALUES('host-29968-cf11',1798277068928,'{"seen_ms":1798277068928,"has_left":true,"control_error":null,"retrying":{}}');
INSERT INTO _freshet_controllers VALUES('host-30039-f896',1798277071179,'{"seen_ms":1798277071179,"has_left":true,"control_error":null,"retrying":{}}');
CREATE TABLE _freshet_tables (name TEXT PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO _freshet_tables VALUES('items','{"id":1,"name":"items","sql_name":"items","columns":[{"name":"id","sql_name":"id","ty":"int64","sql_type":"INTEGER","is_adopted":false},{"name":"seq","sql_name":"seq","ty":"int64","sql_type":"INTEGER","is_adopted":false},{"name":"body","sql_name":"body","ty":"text","sql_type":"TEXT","is_adopted":false}],"key":[0],"origins":[{"topic":"stored.shop","source":"shop.shop.public.items","key_schema":"shop.public.items.Key","is_flat":false}],"indexes":{"by_seq":{"sql_name":"items_by_seq_idx","columns":["seq"]}},"unfinished_index":null,"floor":null,"horizon_ms":0,"had_rows":false,"has_unarchived":false}');
INSERT INTO _freshet_tables VALUES('rates','{"id":2,"name":"rates","sql_name":"rates","columns":[{"name":"id","sql_name":"id","ty":"decimal","sql_type":"TEXT","is_adopted":false},{"name":"seq","sql_name":"seq","ty":"int64","sql_type":"INTEGER","is_adopted":false},{"name":"body","sql_name":"body","ty":"text","sql_type":"TEXT","is_adopted":false}],"key":[0],"origins":[{"topic":"stored.shop","source":"shop.shop.public.rates","key_schema":"shop.public.rates.Key","is_flat":false}],"indexes":{"by_seq":{"sql_name":"rates_by_seq_idx","columns":["seq"]}},"unfinished_index":null,"floor":null,"horizon_ms":0,"had_rows":false,"has_unarchived":false}');
CREATE TABLE _freshet_partitions (log BIGINT, partition_id BIGINT, owner TEXT, state TEXT NOT NULL,
             PRIMARY KEY (log, partition_id));
INSERT INTO _freshet_partitions VALUES(2,0,NULL,'{"epoch":2,"owner":null,"start":0,"head":331,"open":null,"gaps":[{"skipped":[5,315],"next":7,"open":null,"opened_ms":1798277070027,"complete_ms":1798277067843,"paced_from":[1798277070031,6],"advanced_ms":1798277070895}],"turns":0,"lost":[],"acknowledged":[],"segments":2,"archived":0,"missed":[],"dead_letters":1,"caught_up":true,"jumps":1,"jumped_ms":1798277070027,"collisions":0,"jump_request":0,"refused":null,"end":331,"held":0,"watermark_ms":1798277069954,"record_ms":1760000002000,"source_ms":1760000002000}');
CREATE TABLE _freshet_segments (log BIGINT, partition_id BIGINT, from_offset BIGINT, to_offset BIGINT NOT NULL,
             records BIGINT NOT NULL, bytes BIGINT NOT NULL, PRIMARY KEY (log, partition_id, from_offset)) WITHOUT ROWID;
INSERT INTO _freshet_segments VALUES(2,0,0,7,7,408);
INSERT INTO _freshet_segments VALUES(2,0,315,331,16,1173);
CREATE TABLE _freshet_notes (table_id BIGINT, key BLOB, newest_ms BIGINT NOT NULL, live BIGINT NOT NULL,
             unresolved BIGINT NOT NULL, history BLOB NOT NULL, PRIMARY KEY (table_id, key)) WITHOUT ROWID;
INSERT INTO _freshet_notes VALUES(1,X'028000000000000002',1760000002000,1,0,X'01a09fe682b96691f4f1160200bc020000030201a09fe682b96691f4f1160200bc0200010001018080e682b966a1def1160200010001000101a09fe682b96691f4f1160200bc0200010000');
INSERT INTO _freshet_notes VALUES(1,X'028000000000000003',1760000002000,0,0,X'0001a09fe682b966a0f7f1160200be0200010401a09fe682b966a0f7f1160200be0200000000');
INSERT INTO _freshet_notes VALUES(1,X'028000000000000004',1760000002000,1,1,X'01a09fe682b966b1faf1160200bf020000030201a09fe682b966b1faf1160200bf02000100010000000101a09fe682b966b1faf1160200bf0200010000');
INSERT INTO _freshet_notes VALUES(1,X'028000000000000005',1760000002000,0,0,X'0001a09fe682b966c0fdf1160200c10200010400000002a09fe682b966c0fdf1160200c00200090280000000000000060104000000a09fe682b966c0fdf1160200c10200090280000000000000060104000000');
INSERT INTO _freshet_notes VALUES(1,X'028000000000000006',1760000002000,1,1,X'01a09fe682b966c1fdf1160200c2020000030201a09fe682b966c1fdf1160200c2020001000101a09fe682b966c1fdf1160200c202000001090280000000000000050101a09fe682b966c1fdf1160200c20200010000');
INSERT INTO _freshet_notes VALUES(2,X'0431302e30300000',1760000002000,1,1,X'01a09fe682b966b1faf1160200c7020000030201a09fe682b966b1faf1160200c702000100010000000101a09fe682b966b1faf1160200c70200010000');
INSERT INTO _freshet_notes VALUES(2,X'0431322e35300000',1760000002000,0,0,X'0001a09fe682b966c0fdf1160200c90200010400000002a09fe682b966c0fdf1160200c80200080431352e303000000104000000a09fe682b966c0fdf1160200c90200080431352e303000000104000000');
INSERT INTO _freshet_notes VALUES(2,X'0431352e30300000',1760000002000,1,1,X'01a09fe682b966c1fdf1160200ca020000030201a09fe682b966c1fdf1160200ca020001000101a09fe682b966c1fdf1160200ca02000001080431322e353000000101a09fe682b966c1fdf1160200ca0200010000');
INSERT INTO _freshet_notes VALUES(2,X'04352e30300000',1760000002000,1,0,X'01a09fe682b96691f4f1160200c4020000030201a09fe682b96691f4f1160200c40200010001018080e682b966a1def1160200030001000101a09fe682b96691f4f1160200c40200010000');
INSERT INTO _freshet_notes VALUES(2,X'04372e35300000',1760000002000,0,0,X'0001a09fe682b966a0f7f1160200c60200010401a09fe682b966a0f7f1160200c60200000000');
CREATE TABLE _freshet_dead_letters (log BIGINT, partition_id BIGINT, record_offset BIGINT,
         timestamp_ms BIGINT NOT NULL, state TEXT NOT NULL, is_pending BIGINT NOT NULL,
         PRIMARY KEY (log, partition_id, record_offset));
INSERT INTO _freshet_dead_letters VALUES(2,0,4,1760000000000,'{"partition":0,"offset":4,"timestamp_ms":1760000000000,"cause":"not JSON: expected value at line 1 column 1","remedy":"Have the producer send JSON objects, or Avro through a schema registry","copy":{"topic":"stored.dead-letters","partition":0,"offset":0},"fate":"pending"}',1);
CREATE TABLE _freshet_archive (id TEXT PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE _freshet_retired (path TEXT PRIMARY KEY, since_ms BIGINT NOT NULL);
CREATE TABLE IF NOT EXISTS "items" ("id" INTEGER, "seq" INTEGER, "body" TEXT, _freshet_version BLOB, PRIMARY KEY ("id"));
INSERT INTO items VALUES(1,8,'one, newest',X'00000199c82cc7d00000000002dc78810000000200000000000000000000013b00000000');
INSERT INTO items VALUES(2,9,'two',X'00000199c82cc7d00000000002dc7a110000000200000000000000000000013c00000000');
INSERT INTO items VALUES(4,11,NULL,X'00000199c82cc7d00000000002dc7d310000000200000000000000000000013f00000000');
INSERT INTO items VALUES(6,12,NULL,X'00000199c82cc7d00000000002dc7ec10000000200000000000000000000014200000000');
CREATE TABLE IF NOT EXISTS "rates" ("id" TEXT, "seq" INTEGER, "body" TEXT, _freshet_version BLOB, PRIMARY KEY ("id"));
INSERT INTO rates VALUES('2.50',8,'one, newest',X'00000199c82cc7d00000000002dc78810000000200000000000000000000014300000000');
INSERT INTO rates VALUES('5.00',9,'two',X'00000199c82cc7d00000000002dc7a110000000200000000000000000000014400000000');
INSERT INTO rates VALUES('10.00',11,NULL,X'00000199c82cc7d00000000002dc7d310000000200000000000000000000014700000000');
INSERT INTO rates VALUES('15.00',12,NULL,X'00000199c82cc7d00000000002dc7ec10000000200000000000000000000014a00000000');
CREATE INDEX _freshet_notes_unresolved ON _freshet_notes (table_id, unresolved) WHERE unresolved > 0;
CREATE INDEX "items_by_seq_idx" ON "items" ("seq");
CREATE INDEX "rates_by_seq_idx" ON "rates" ("seq");
COMMIT;
