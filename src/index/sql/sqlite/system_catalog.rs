//! Queries on SQLite's system catalog.

use crate::index::sql::system_catalog::SystemCatalogSql;

pub const SYSTEM_CATALOG: SystemCatalogSql = SystemCatalogSql {
    relation: "SELECT CASE type WHEN 'table' THEN 1 WHEN 'view' THEN 2 ELSE 3 END
        FROM sqlite_master WHERE name = $1 COLLATE NOCASE ORDER BY 1",
    columns: "SELECT name, type, type, hidden IN (2, 3) FROM pragma_table_xinfo($1)",
    empty_copy: "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = $1 COLLATE NOCASE",
    table_of_key: None,
    deferrable_keys: None,
    partition_root: None,
    relatives: None,
    is_partitioned: None,
    hides_rows: None,
    rights: None,
    is_rewritten: None,
    row_rule: None,
    referrers: r#"SELECT m.name FROM sqlite_master m, pragma_foreign_key_list(m.name) k
        WHERE k."table" = $1 COLLATE NOCASE"#,
    // An INTEGER PRIMARY KEY has no index of its own.
    unique_columns: r#"SELECT 'primary key', name FROM pragma_table_info($1) WHERE pk > 0
        UNION ALL SELECT i.name, c.name FROM pragma_index_list($1) i, pragma_index_info(i.name) c
            WHERE i."unique" AND NOT i.partial AND i.origin <> 'pk'"#,
    constraints: r#"SELECT DISTINCT 1, 'from ' || m.name || ' to ' || k."table", 0
            FROM sqlite_master m, pragma_foreign_key_list(m.name) k
            WHERE lower($1) IN (lower(m.name), lower(k."table"))
        UNION ALL SELECT 2, name, 0 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = $1 COLLATE NOCASE
        UNION ALL SELECT 3, name, dflt_value IS NOT NULL FROM pragma_table_info($1) WHERE "notnull""#,
    index_columns: r#"SELECT m.tbl_name, c.name
        FROM sqlite_master m, pragma_index_list(m.tbl_name) i, pragma_index_info(m.name) c
        WHERE m.type = 'index' AND m.name = $1 AND i.name = m.name AND NOT i."unique" AND NOT i.partial
        ORDER BY c.seqno"#,
    index_table: r#"SELECT m.tbl_name FROM sqlite_master m, pragma_index_list(m.tbl_name) i
        WHERE m.type = 'index' AND m.name = $1 AND i.name = m.name AND NOT i."unique""#,
    // SQLite does not say what a view or a trigger uses, so all of them go. It checks none until it is used.
    dependents: r#"SELECT type || ' ' || name, printf('DROP %s IF EXISTS "%w"', type, name), sql FROM sqlite_master m
        WHERE sql IS NOT NULL AND (type IN ('view', 'trigger') OR (type = 'index' AND tbl_name = $1 COLLATE NOCASE
            AND ($2 = '' OR instr(lower(sql), lower($2))
                OR EXISTS (SELECT 1 FROM pragma_index_info(m.name) c WHERE c.name = $2 COLLATE NOCASE))))
        ORDER BY type = 'trigger', rowid"#,
    before_dropping: Some(
        r#"SELECT DISTINCT printf('DROP INDEX "%w"', i.name) FROM pragma_index_list($1) i, pragma_index_info(i.name) c
        WHERE i.origin = 'c' AND c.name = $2 COLLATE NOCASE"#,
    ),
    drop_key: None,
};
