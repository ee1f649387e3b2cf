//! Single messages of each producer, for the table `app.t` unless they say otherwise.

use serde_json::{Map, Value, json};

/// A column's part of a Connect schema, without its name, and its value.
pub type Typed = (&'static str, Value, Value);

pub fn typed(name: &'static str, ty: &str, value: impl Into<Value>) -> Typed {
    let schema = match ty.split_once(':') {
        Some((ty, logical)) => json!({"type": ty, "name": format!("io.debezium.{logical}")}),
        None => json!({"type": ty}),
    };
    (name, schema, value.into())
}

/// A line of a dump, keyed by `id`, with a schema.
pub fn debezium(connector: &str, id: i64, columns: &[Typed]) -> String {
    let columns = [&[typed("id", "int32", id)], columns].concat();
    let field = |(name, schema, _): &Typed| {
        let mut field = schema.clone();
        field["field"] = (*name).into();
        field
    };
    let row: Map<String, Value> =
        columns.iter().map(|(name, _, value)| (name.to_string(), value.clone())).collect();
    let after =
        json!({"field": "after", "type": "struct", "fields": columns.iter().map(field).collect::<Vec<_>>()});
    let schema = json!({"type": "struct", "fields": [after, {"field": "op", "type": "string"}]});
    let source = json!({"connector": connector, "db": "app", "table": "t"});
    format!(
        "{}\t{}",
        json!({"id": id}),
        json!({"schema": schema, "payload": {"after": row, "source": source, "op": "c"}})
    )
}

/// A line of a dump, with no schema. A truncate has no row, and an `lsn` of 0 is no position.
pub fn envelope(op: &str, table: &str, row: Value, lsn: i64) -> String {
    let source = json!({"db": "app", "table": table, "lsn": lsn});
    let key = if row.is_null() { String::new() } else { format!("{}\t", json!({"id": row["id"]})) };
    format!("{key}{}", json!({if op == "d" { "before" } else { "after" }: row, "source": source, "op": op}))
}

/// Like [`envelope`], for the table `t`. It is sent, and was committed, this many seconds after 1970.
pub fn at_second(second: i64, op: &str, row: Value) -> String {
    let ms = 1000 * second;
    let line = envelope(op, "t", row, second).replace(r#""op":"#, &format!(r#""ts_ms":{ms},"op":"#));
    line.replace(r#""lsn":"#, &format!(r#""ts_ms":{ms},"lsn":"#))
}

/// `types` gives the columns that are no `int`. The key is `id`.
pub fn canal(kind: &str, table: &str, row: Value, types: &[(&str, &str)]) -> String {
    let ty = |name: &str| types.iter().find(|(own, _)| *own == name).map_or("int", |(_, ty)| ty);
    let types: Map<String, Value> =
        row.as_object().unwrap().keys().map(|name| (name.clone(), ty(name).into())).collect();
    json!({"database": "app", "table": table, "type": kind, "isDdl": false, "pkNames": ["id"], "mysqlType": types,
        "data": [row], "old": null})
    .to_string()
}

/// `second` is when the source ran it.
pub fn canal_ddl(table: &str, sql: &str, second: i64) -> String {
    json!({"database": "app", "table": table, "type": "ALTER", "isDdl": true, "sql": sql, "es": 1000 * second}).to_string()
}

/// Each row is inserted under key 0, and then moved to its own by a delete and a create that have no headers.
pub fn through_key_zero(rows: i64) -> Vec<String> {
    let moves = (1..=rows).map(|id| {
        [
            envelope("c", "t", json!({"id": 0, "body": format!("body {id}")}), 2 * id),
            envelope("d", "t", json!({"id": 0}), 2 * id + 1),
            envelope("c", "t", json!({"id": id, "body": "__debezium_unavailable_value"}), 2 * id + 1),
        ]
    });
    moves.flatten().collect()
}
