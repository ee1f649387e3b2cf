-- The views that use column $2 of table $1 or of its partitions, and the views on those.
-- See `SystemCatalogSql::dependents`.
WITH RECURSIVE own AS (
    SELECT to_regclass(format('%I.%I', current_schema(), $1))::oid AS id
), uses AS NOT MATERIALIZED (
    SELECT ev_class AS id, refobjid AS used, refobjsubid AS number
    FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
    WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass
      AND rulename = '_RETURN' AND ev_class <> refobjid
), views (id, depth) AS (
    SELECT uses.id, 1 FROM own, uses JOIN pg_attribute ON (attrelid, attnum) = (used, number)
    WHERE $2 IN ('', attname) AND used IN (SELECT own.id UNION SELECT relid FROM pg_partition_tree(own.id))
    UNION SELECT uses.id, depth + 1 FROM views JOIN uses ON used = views.id WHERE depth < 100
)
SELECT CASE relkind WHEN 'm' THEN 'materialized view ' ELSE 'view ' END || name, 'DROP VIEW ' || name,
    CASE WHEN relkind = 'v' AND pg_has_role(relowner, 'USAGE') AND NOT relhastriggers
        AND NOT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = id AND rulename <> '_RETURN')
        AND NOT EXISTS (SELECT FROM pg_attrdef WHERE adrelid = id)
    THEN concat_ws('; ',
        format('CREATE VIEW %s %s AS %s', name, 'WITH (' || array_to_string(reloptions, ', ') || ')',
            rtrim(pg_get_viewdef(id), ';')),
        -- Default privileges would give the new view readers that the old one did not have.
        (SELECT string_agg(format('REVOKE ALL ON %s FROM %s', name, coalesce(quote_ident(rolname), 'PUBLIC')), '; ')
            FROM pg_default_acl, aclexplode(defaclacl) LEFT JOIN pg_roles r ON r.oid = grantee
            WHERE defaclobjtype = 'r'),
        format('ALTER VIEW %s OWNER TO %s', name, relowner::regrole),
        (SELECT string_agg(format('GRANT %s %s ON %s TO %s %s', privilege_type, part, name,
                coalesce(quote_ident(rolname), 'PUBLIC'), CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END), '; ')
            FROM (SELECT NULL AS part, coalesce(relacl, acldefault('r', relowner)) AS acl
                UNION ALL SELECT format('(%I)', attname), attacl FROM pg_attribute WHERE attrelid = id) AS parts,
                aclexplode(acl) LEFT JOIN pg_roles r ON r.oid = grantee),
        (SELECT string_agg(format('COMMENT ON %s IS %L',
                coalesce('COLUMN ' || name || '.' || quote_ident(attname), 'VIEW ' || name), description), '; ')
            FROM pg_description LEFT JOIN pg_attribute ON (attrelid, attnum) = (objoid, objsubid)
            WHERE objoid = id AND classoid = 'pg_class'::regclass))
    END
FROM (SELECT id, id::regclass::text AS name, max(depth) AS depth FROM views GROUP BY id) AS found
JOIN pg_class c ON c.oid = id
ORDER BY depth, name
