//! Queries on PostgreSQL's system catalog. Every name is looked up in the current schema alone.

use crate::index::sql::system_catalog::SystemCatalogSql;

pub const SYSTEM_CATALOG: SystemCatalogSql = SystemCatalogSql {
    relation: "SELECT CASE WHEN c.relkind IN ('r', 'p', 'f') THEN 1 WHEN c.relkind IN ('v', 'm') THEN 2 ELSE 3 END
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relname = $1::name AND n.nspname = current_schema()",
    // `inner_types` follows domains to their base types, and arrays to their elements.
    columns: "WITH RECURSIVE own AS (
            SELECT * FROM pg_attribute
            WHERE attnum > 0 AND NOT attisdropped AND attrelid = to_regclass(format('%I.%I', current_schema(), $1))
        ), inner_types (number, id, modifier, depth) AS (
            SELECT attnum, atttypid, atttypmod, 0 FROM own
            UNION ALL SELECT number, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, depth + 1
            FROM inner_types JOIN pg_type t ON t.oid = id WHERE typtype = 'd' OR typinput = 'array_in'::regproc
        )
        SELECT DISTINCT ON (attnum) attname::text, format_type(atttypid, -1), format_type(id, modifier),
            CASE WHEN attgenerated <> '' THEN 1 WHEN attidentity = 'a' THEN 2 ELSE 0 END
        FROM own JOIN inner_types ON number = attnum ORDER BY attnum, depth DESC",
    // A default that draws from a sequence would use up the real table's numbers. A check stands in for the
    // partitions' bounds.
    empty_copy: "SELECT format('CREATE TABLE pg_temp.%I (LIKE %I.%1$I INCLUDING ALL EXCLUDING INDEXES)', $1, current_schema())
        || coalesce(string_agg(format('; ALTER TABLE pg_temp.%I ALTER %I SET DEFAULT %s', $1, attname,
            regexp_replace(pg_get_expr(adbin, adrelid), 'nextval\\([^)]*\\)', '1', 'g')), ''), '')
        FROM pg_attribute JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
        WHERE attrelid = to_regclass(format('%I.%I', current_schema(), $1))
          AND strpos(pg_get_expr(adbin, adrelid), 'nextval(') > 0
        UNION ALL SELECT format('ALTER TABLE pg_temp.%I ADD CONSTRAINT \"some partition takes the row\" CHECK (%s)', $1,
            coalesce(string_agg(coalesce(pg_get_partition_constraintdef(relid), 'true'), ' OR ') FILTER (WHERE isleaf), 'false'))
        FROM pg_partition_tree(to_regclass(format('%I.%I', current_schema(), $1))) HAVING count(*) > 0",
    table_of_key: Some(
        "SELECT relname::text FROM pg_index JOIN pg_class c ON c.oid = indrelid
        WHERE indisprimary AND indexrelid = to_regclass(format('%I.%I', current_schema(), $1))",
    ),
    deferrable_keys: Some(
        "SELECT conindid::regclass::text, conname::text, (contype = 'p')::int FROM pg_constraint
        WHERE contype IN ('p', 'u') AND condeferrable AND conrelid = to_regclass(format('%I.%I', current_schema(), $1))",
    ),
    partition_root: Some(
        "SELECT pg_partition_root(oid)::text FROM pg_class
        WHERE relispartition AND oid = to_regclass(format('%I.%I', current_schema(), $1))",
    ),
    relatives: Some(
        "WITH own AS (SELECT to_regclass(format('%I.%I', current_schema(), $1)) AS id), related AS (
            SELECT relid, 1 AS is_above, -n AS depth FROM own, pg_partition_ancestors(id) WITH ORDINALITY AS a (relid, n)
            UNION ALL SELECT relid, 0, level FROM own, pg_partition_tree(id))
        SELECT relname::text, is_above FROM own, related JOIN pg_class c ON c.oid = relid
        WHERE relid <> id AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
          AND EXISTS (SELECT FROM _freshet_tables WHERE name = relname::text COLLATE \"default\")
        ORDER BY depth, 1",
    ),
    is_partitioned: Some(
        "SELECT 1 FROM pg_class WHERE relkind = 'p' AND oid = to_regclass(format('%I.%I', current_schema(), $1))",
    ),
    // No row is hidden if one policy allows this user everything, and none restricts them.
    hides_rows: Some(
        "SELECT quote_ident(current_user) FROM to_regclass(format('%I.%I', current_schema(), $1)) AS own
        WHERE row_security_active(own::oid) AND (
            SELECT bool_and(polpermissive) AND bool_or(polcmd = '*' AND pg_get_expr(polqual, polrelid) = 'true')
            FROM pg_policy WHERE polrelid = own AND EXISTS (
                SELECT FROM unnest(polroles) AS role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END)
        ) IS NOT TRUE",
    ),
    rights: Some(
        "SELECT pg_has_role(relowner, 'USAGE')::int, bool_and(has_table_privilege(c.oid, needed))::int
        FROM pg_class c, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS needed
        WHERE c.oid = to_regclass(format('%I.%I', current_schema(), $1)) GROUP BY relowner",
    ),
    referrers: "SELECT conname::text FROM pg_constraint
        WHERE confrelid = to_regclass(format('%I.%I', current_schema(), $1))",
    unique_columns: "SELECT i.indexrelid::regclass::text, a.attname::text
        FROM pg_index i CROSS JOIN generate_series(0, i.indnkeyatts - 1) AS n
        LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[n]
        WHERE i.indisunique AND i.indisvalid AND i.indpred IS NULL
          AND i.indrelid = to_regclass(format('%I.%I', current_schema(), $1))",
    constraints: "WITH own AS (SELECT to_regclass(format('%I.%I', current_schema(), $1))::oid AS id)
        SELECT 1, conname::text, 0 FROM pg_constraint, own WHERE contype = 'f' AND id IN (conrelid, confrelid)
        UNION ALL SELECT 2, tgname::text, 0 FROM pg_trigger, own WHERE tgrelid = id AND NOT tgisinternal
        UNION ALL SELECT 3, attname::text, (atthasdef OR attidentity <> '')::int
            FROM pg_attribute, own WHERE attrelid = id AND attnum > 0 AND attnotnull",
    // `relfilenode` is read in the snapshot, and `pg_relation_filenode` gives its present value.
    is_rewritten: Some(
        "WITH own AS (SELECT to_regclass(format('%I.%I', current_schema(), $1)) AS id)
        SELECT 1 FROM pg_class WHERE relfilenode <> pg_relation_filenode(oid)
            AND oid = ANY (ARRAY(SELECT id::oid FROM own UNION ALL SELECT relid::oid FROM own, pg_partition_tree(id)))",
    ),
    row_rule: Some(
        "WITH own AS (SELECT to_regclass(format('%I.%I', current_schema(), $1))::oid AS id), rules (rule) AS (
            SELECT pg_get_expr(conbin, id) FROM pg_constraint, own WHERE contype = 'c' AND conrelid = id
            UNION ALL SELECT format('%I IS NOT NULL', attname) FROM pg_attribute, own
                WHERE attrelid = id AND attnum > 0 AND attnotnull AND NOT atthasdef AND attidentity = '')
        SELECT string_agg('(' || rule || ')', ' AND ') FROM rules HAVING count(*) > 0",
    ),
    index_columns: "SELECT t.relname::text, a.attname::text
        FROM pg_index i JOIN pg_class t ON t.oid = i.indrelid CROSS JOIN generate_series(0, i.indnatts - 1) AS n
        LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[n]
        WHERE NOT i.indisunique AND i.indpred IS NULL
          AND i.indexrelid = to_regclass(format('%I.%I', current_schema(), $1))
        ORDER BY n",
    index_table: "SELECT t.relname::text FROM pg_index i JOIN pg_class t ON t.oid = i.indrelid
        WHERE NOT i.indisunique AND i.indexrelid = to_regclass(format('%I.%I', current_schema(), $1))",
    dependents: include_str!("dependents.sql"),
    before_dropping: None,
    drop_key: Some(
        "SELECT coalesce((SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
            FROM pg_constraint WHERE conindid = $1::regclass AND contype IN ('p', 'u')), 'DROP INDEX ' || $1)",
    ),
};

/// Gives a row if this user may create tables.
pub const MAY_CREATE_TABLES: &str = "SELECT 1 WHERE has_schema_privilege(current_schema(), 'CREATE')
        AND has_database_privilege(current_database(), 'TEMP')
        AND NOT pg_is_in_recovery() AND current_setting('default_transaction_read_only') = 'off'";
