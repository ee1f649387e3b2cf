-- Made by scripts/check-upgrade.sh --store-fixtures. tests/it/stored.rs describes it.
CREATE TABLE public._freshet_archive (
    id text NOT NULL,
    state text NOT NULL
);
CREATE TABLE public._freshet_controllers (
    id text NOT NULL,
    seen_ms bigint NOT NULL,
    state text NOT NULL
);
CREATE TABLE public._freshet_dead_letters (
    log bigint NOT NULL,
    partition_id bigint NOT NULL,
    record_offset bigint NOT NULL,
    timestamp_ms bigint NOT NULL,
    state text NOT NULL,
    is_pending bigint NOT NULL
);
CREATE TABLE public._freshet_meta (
    name text NOT NULL,
    value bigint NOT NULL
);
CREATE TABLE public._freshet_notes (
    table_id bigint NOT NULL,
    key bytea NOT NULL,
    newest_ms bigint NOT NULL,
    live bigint NOT NULL,
    unresolved bigint NOT NULL,
    history bytea NOT NULL
);
CREATE TABLE public._freshet_partitions (
    log bigint NOT NULL,
    partition_id bigint NOT NULL,
    owner text,
    state text NOT NULL
);
CREATE TABLE public._freshet_retired (
    path text NOT NULL,
    since_ms bigint NOT NULL
);
CREATE TABLE public._freshet_segments (
    log bigint NOT NULL,
    partition_id bigint NOT NULL,
    from_offset bigint NOT NULL,
    to_offset bigint NOT NULL,
    records bigint NOT NULL,
    bytes bigint NOT NULL
);
CREATE TABLE public._freshet_tables (
    name text NOT NULL,
    state text NOT NULL
);
CREATE TABLE public._freshet_topics (
    name text NOT NULL,
    state text NOT NULL
);
CREATE TABLE public.items (
    id bigint NOT NULL,
    seq bigint,
    body text,
    _freshet_version bytea
);
CREATE TABLE public.rates (
    id numeric NOT NULL,
    seq bigint,
    body text,
    _freshet_version bytea
);
INSERT INTO public._freshet_controllers VALUES ('host-30427-6a44', 1798277078460, '{"seen_ms":1798277078460,"has_left":true,"control_error":null,"retrying":{}}');
INSERT INTO public._freshet_controllers VALUES ('host-30508-92bf', 1798277080993, '{"seen_ms":1798277080993,"has_left":true,"control_error":null,"retrying":{}}');
INSERT INTO public._freshet_dead_letters VALUES (2, 0, 4, 1760000000000, '{"partition":0,"offset":4,"timestamp_ms":1760000000000,"cause":"not JSON: expected value at line 1 column 1","remedy":"Have the producer send JSON objects, or Avro through a schema registry","copy":{"topic":"stored.dead-letters","partition":0,"offset":0},"fate":"pending"}', 1);
INSERT INTO public._freshet_meta VALUES ('format', 1);
INSERT INTO public._freshet_meta VALUES ('id', 3069470250510171746);
INSERT INTO public._freshet_meta VALUES ('created_ms', 1798277077764);
INSERT INTO public._freshet_meta VALUES ('load', 0);
INSERT INTO public._freshet_meta VALUES ('archive', 0);
INSERT INTO public._freshet_meta VALUES ('revision', 2);
INSERT INTO public._freshet_meta VALUES ('log', 2);
INSERT INTO public._freshet_meta VALUES ('table', 2);
INSERT INTO public._freshet_notes VALUES (1, '\x028000000000000002', 1760000002000, 1, 0, '\x01a09fe682b96691f4f1160200bc020000030201a09fe682b96691f4f1160200bc0200010001018080e682b966a1def1160200010001000101a09fe682b96691f4f1160200bc0200010000');
INSERT INTO public._freshet_notes VALUES (1, '\x028000000000000003', 1760000002000, 0, 0, '\x0001a09fe682b966a0f7f1160200be0200010401a09fe682b966a0f7f1160200be0200000000');
INSERT INTO public._freshet_notes VALUES (1, '\x028000000000000004', 1760000002000, 1, 1, '\x01a09fe682b966b1faf1160200bf020000030201a09fe682b966b1faf1160200bf02000100010000000101a09fe682b966b1faf1160200bf0200010000');
INSERT INTO public._freshet_notes VALUES (1, '\x028000000000000005', 1760000002000, 0, 0, '\x0001a09fe682b966c0fdf1160200c10200010400000002a09fe682b966c0fdf1160200c00200090280000000000000060104000000a09fe682b966c0fdf1160200c10200090280000000000000060104000000');
INSERT INTO public._freshet_notes VALUES (1, '\x028000000000000006', 1760000002000, 1, 1, '\x01a09fe682b966c1fdf1160200c2020000030201a09fe682b966c1fdf1160200c2020001000101a09fe682b966c1fdf1160200c202000001090280000000000000050101a09fe682b966c1fdf1160200c20200010000');
INSERT INTO public._freshet_notes VALUES (2, '\x0431302e30300000', 1760000002000, 1, 1, '\x01a09fe682b966b1faf1160200c7020000030201a09fe682b966b1faf1160200c702000100010000000101a09fe682b966b1faf1160200c70200010000');
INSERT INTO public._freshet_notes VALUES (2, '\x0431322e35300000', 1760000002000, 0, 0, '\x0001a09fe682b966c0fdf1160200c90200010400000002a09fe682b966c0fdf1160200c80200080431352e303000000104000000a09fe682b966c0fdf1160200c90200080431352e303000000104000000');
INSERT INTO public._freshet_notes VALUES (2, '\x0431352e30300000', 1760000002000, 1, 1, '\x01a09fe682b966c1fdf1160200ca020000030201a09fe682b966c1fdf1160200ca020001000101a09fe682b966c1fdf1160200ca02000001080431322e353000000101a09fe682b966c1fdf1160200ca0200010000');
INSERT INTO public._freshet_notes VALUES (2, '\x04352e30300000', 1760000002000, 1, 0, '\x01a09fe682b96691f4f1160200c4020000030201a09fe682b96691f4f1160200c40200010001018080e682b966a1def1160200030001000101a09fe682b96691f4f1160200c40200010000');
INSERT INTO public._freshet_notes VALUES (2, '\x04372e35300000', 1760000002000, 0, 0, '\x0001a09fe682b966a0f7f1160200c60200010401a09fe682b966a0f7f1160200c60200000000');
INSERT INTO public._freshet_partitions VALUES (2, 0, NULL, '{"epoch":2,"owner":null,"start":0,"head":331,"open":null,"gaps":[{"skipped":[5,315],"next":7,"open":null,"opened_ms":1798277079677,"complete_ms":1798277077378,"paced_from":[1798277079697,6],"advanced_ms":1798277080696}],"turns":0,"lost":[],"acknowledged":[],"segments":2,"archived":0,"missed":[],"dead_letters":1,"caught_up":true,"jumps":1,"jumped_ms":1798277079677,"collisions":0,"jump_request":0,"refused":null,"end":331,"held":0,"watermark_ms":1798277079828,"record_ms":1760000002000,"source_ms":1760000002000}');
INSERT INTO public._freshet_segments VALUES (2, 0, 0, 7, 7, 408);
INSERT INTO public._freshet_segments VALUES (2, 0, 315, 331, 16, 1173);
INSERT INTO public._freshet_tables VALUES ('items', '{"id":1,"name":"items","sql_name":"items","columns":[{"name":"id","sql_name":"id","ty":"int64","sql_type":"bigint","is_adopted":false},{"name":"seq","sql_name":"seq","ty":"int64","sql_type":"bigint","is_adopted":false},{"name":"body","sql_name":"body","ty":"text","sql_type":"text","is_adopted":false}],"key":[0],"origins":[{"topic":"stored.shop","source":"shop.shop.public.items","key_schema":"shop.public.items.Key","is_flat":false}],"indexes":{"by_seq":{"sql_name":"items_by_seq_idx","columns":["seq"]}},"unfinished_index":null,"floor":null,"horizon_ms":0,"had_rows":false,"has_unarchived":false}');
INSERT INTO public._freshet_tables VALUES ('rates', '{"id":2,"name":"rates","sql_name":"rates","columns":[{"name":"id","sql_name":"id","ty":"decimal","sql_type":"numeric","is_adopted":false},{"name":"seq","sql_name":"seq","ty":"int64","sql_type":"bigint","is_adopted":false},{"name":"body","sql_name":"body","ty":"text","sql_type":"text","is_adopted":false}],"key":[0],"origins":[{"topic":"stored.shop","source":"shop.shop.public.rates","key_schema":"shop.public.rates.Key","is_flat":false}],"indexes":{"by_seq":{"sql_name":"rates_by_seq_idx","columns":["seq"]}},"unfinished_index":null,"floor":null,"horizon_ms":0,"had_rows":false,"has_unarchived":false}');
INSERT INTO public._freshet_topics VALUES ('stored.shop', '{"revision":2,"log":2,"kafka_id":"pFJ2o4DbQeCZ38XrrYMB7A","partitions":1,"split":null,"auto_pause":null,"failure":null,"listing":"configured","stopped":null,"overrides":{"tablet.row.size":{"value":"100","by":"someone@host","at_ms":1798277080669}},"jump_requests":{"count":0,"forced":0},"cursor":{"control_id":"LIskDhflS0GdkR/Yt3qDoQ","next":{"0":1},"outcomes":[{"id":"bec8d46aa8ac917caca42a39115638b7","refusal":null}]}}');
INSERT INTO public.items VALUES (1, 8, 'one, newest', '\x00000199c82cc7d00000000002dc78810000000200000000000000000000013b00000000');
INSERT INTO public.items VALUES (4, 11, NULL, '\x00000199c82cc7d00000000002dc7d310000000200000000000000000000013f00000000');
INSERT INTO public.items VALUES (6, 12, NULL, '\x00000199c82cc7d00000000002dc7ec10000000200000000000000000000014200000000');
INSERT INTO public.items VALUES (2, 9, 'two', '\x00000199c82cc7d00000000002dc7a110000000200000000000000000000013c00000000');
INSERT INTO public.rates VALUES (2.50, 8, 'one, newest', '\x00000199c82cc7d00000000002dc78810000000200000000000000000000014300000000');
INSERT INTO public.rates VALUES (10.00, 11, NULL, '\x00000199c82cc7d00000000002dc7d310000000200000000000000000000014700000000');
INSERT INTO public.rates VALUES (15.00, 12, NULL, '\x00000199c82cc7d00000000002dc7ec10000000200000000000000000000014a00000000');
INSERT INTO public.rates VALUES (5.00, 9, 'two', '\x00000199c82cc7d00000000002dc7a110000000200000000000000000000014400000000');
ALTER TABLE ONLY public._freshet_archive
    ADD CONSTRAINT _freshet_archive_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public._freshet_controllers
    ADD CONSTRAINT _freshet_controllers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public._freshet_dead_letters
    ADD CONSTRAINT _freshet_dead_letters_pkey PRIMARY KEY (log, partition_id, record_offset);
ALTER TABLE ONLY public._freshet_meta
    ADD CONSTRAINT _freshet_meta_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public._freshet_notes
    ADD CONSTRAINT _freshet_notes_pkey PRIMARY KEY (table_id, key);
ALTER TABLE ONLY public._freshet_partitions
    ADD CONSTRAINT _freshet_partitions_pkey PRIMARY KEY (log, partition_id);
ALTER TABLE ONLY public._freshet_retired
    ADD CONSTRAINT _freshet_retired_pkey PRIMARY KEY (path);
ALTER TABLE ONLY public._freshet_segments
    ADD CONSTRAINT _freshet_segments_pkey PRIMARY KEY (log, partition_id, from_offset);
ALTER TABLE ONLY public._freshet_tables
    ADD CONSTRAINT _freshet_tables_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public._freshet_topics
    ADD CONSTRAINT _freshet_topics_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.items
    ADD CONSTRAINT items_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.rates
    ADD CONSTRAINT rates_pkey PRIMARY KEY (id);
CREATE INDEX _freshet_notes_unresolved ON public._freshet_notes USING btree (table_id, unresolved) WHERE (unresolved > 0);
CREATE INDEX items_by_seq_idx ON public.items USING btree (seq);
CREATE INDEX rates_by_seq_idx ON public.rates USING btree (seq);
