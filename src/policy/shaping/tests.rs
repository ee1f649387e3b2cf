use fastrand::Rng;
use itertools::Itertools;

use super::*;
use crate::model::{Column, ColumnType, Nature, Value};

fn verdict(condition: &str, column: Column, value: Value<'_>) -> Verdict {
    let predicate = condition.parse::<Filter>().unwrap().bind(&[column]).unwrap();
    predicate.judge(&|_| Some(value.borrowed()))
}

/// On the integers `a` and `b` and the text `s`.
fn random_condition(random: &mut Rng, depth: usize) -> String {
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let [number, other] = [(); 2].map(|()| pick(&["-1", "0", "1", "1.5", "2", "NULL"]));
    let [column, not] = [pick(&["a", "b"]), pick(&["", "NOT"])];
    let op = pick(&["=", "<>", "!=", "<", "<=", ">", ">="]);
    let text = pick(&["''", "'x'", "'x%'", "'_y'", "'%.%'", "'it''s'"]);
    let truth = pick(&["TRUE", "FALSE", "NULL"]);
    let kind = random.usize(..if depth == 0 { 9 } else { 18 });
    let mut inner = || random_condition(random, depth - 1);
    match kind {
        0 => format!("{column} {op} {number}"),
        1 => format!("{number} {op} {column}"),
        2 => format!("a {op} b"),
        3 => format!("{column} {not} IN ({number}, {other})"),
        4 => format!("{column} {not} BETWEEN {number} AND {other}"),
        5 => format!("{column} IS {not} NULL"),
        6 => format!("s {not} LIKE {text}"),
        7 => format!("s {op} {text}"),
        8 => column.to_owned(),
        9..12 => format!("{} AND {}", inner(), inner()),
        12..15 => format!("({} OR {})", inner(), inner()),
        15 => format!("({}) IS {not} {truth}", inner()),
        _ => format!("NOT ({})", inner()),
    }
}

#[test]
fn a_filter_keeps_the_rows_that_sqlite_selects_and_is_sure_only_of_what_holds_for_any_left_out_value() {
    let db = rusqlite::Connection::open_in_memory().unwrap();
    let columns = [("a", ColumnType::Int32), ("b", ColumnType::Int64), ("s", ColumnType::Text)];
    let columns = columns.map(|(name, ty)| Column::new(name, ty));
    let numbers = [None, Some(-1), Some(0), Some(1), Some(2)];
    let texts = [None, Some(""), Some("x"), Some("xy"), Some("x.\ny"), Some("it's")];
    let mut random = Rng::with_seed(1);
    for _ in 0..500 {
        let condition = random_condition(&mut random, 3);
        let predicate = condition.parse::<Filter>().unwrap().bind(&columns).unwrap();
        let mut select = db
            .prepare(&format!("SELECT 1 FROM (SELECT ?1 AS a, ?2 AS b, ?3 AS s) WHERE {condition}"))
            .unwrap();
        for (a, b, s) in itertools::iproduct!(numbers, numbers, texts) {
            let row = [a.map(Value::Int), b.map(Value::Int), s.map(Value::from)]
                .map(|it| it.unwrap_or(Value::Null));
            let expected = if select.exists((a, b, s)).unwrap() { Verdict::Matches } else { Verdict::Fails };
            assert_eq!(predicate.judge(&|at| Some(row[at].clone())), expected, "{condition} on {row:?}");
            let without_a = predicate.judge(&|at| (at > 0).then(|| row[at].clone()));
            assert!(
                [expected, Verdict::AsBefore, Verdict::Undecided].contains(&without_a),
                "{condition} on {row:?}"
            );
        }
    }
}

#[test]
fn a_filter_compares_each_type_by_its_meaning() {
    use ColumnType::*;
    let big = "12345678901234567890.000000000000000001";
    for (ty, value, holds) in [
        (Decimal, big.into(), format!("v > 12345678901234567890 AND v = {big}0 AND v < '{big}1'").as_str()),
        (Decimal, "9.99".into(), "v < 11.99 AND v IN (1, 9.990, 100)"),
        (Decimal, "NaN".into(), "v > 1e300"),
        (Int64, Value::Int(9_007_199_254_740_993), "v <> 9007199254740992 AND v > 9007199254740992.5"),
        (Float64, Value::Float(0.1), "v = 0.1"),
        (Boolean, Value::Bool(true), "v AND v = TRUE AND v = 't' AND v IS NOT FALSE"),
        (Date, Value::Int(19_723), "v = DATE '2024-01-01' AND v > '2023-12-31'"),
        (TimestampTz, Value::Int(3_600_000_000), "v = '1970-01-01 03:00:00+02' AND v > '1970-01-01'"),
        (Uuid, "0a000000-0000-0000-0000-000000000000".into(), "v = '0A000000-0000-0000-0000-000000000000'"),
        (Text, "50% É".into(), r"v LIKE '50\% _' AND v NOT LIKE '5\%%' AND v ILIKE '%é' AND V > '5'"),
        (Json, "{}".into(), "v IS NOT NULL"),
    ] {
        assert_eq!(verdict(holds, Column::new("v", ty), value), Verdict::Matches, "{holds}");
    }
    let padded = Column { nature: Some(Nature::Padded), ..Column::new("v", Text) };
    assert_eq!(verdict("v = 'ab'", padded, "ab  ".into()), Verdict::Matches);
    for (ty, condition) in
        [(Text, "v = 1"), (Int32, "v = 'one'"), (Int32, "v LIKE '1%'"), (Json, "v = '{}'"), (Text, "v")]
    {
        let refusal = condition.parse::<Filter>().unwrap().bind(&[Column::new("v", ty)]).err().unwrap();
        assert!(refusal.cause.starts_with("the filter cannot compare column v"), "{refusal}");
    }
}

#[test]
fn what_is_no_condition_is_refused_however_long() {
    let nested_between = (0..40).fold("a".to_owned(), |inner, _| format!("({inner}) BETWEEN 1 AND 2"));
    let long = ["a = 1"; 1500].join(" OR ");
    let deep = format!("{}a{}", "(".repeat(5000), ")".repeat(5000));
    for text in [
        "",
        "a = 1; DROP TABLE t",
        "a IN (SELECT 1)",
        "t.a = 1",
        "a + 1 = 2",
        "1 = 1",
        "a = 1e999999999",
        &nested_between,
        &long,
        &deep,
    ] {
        assert!(text.parse::<Filter>().is_err(), "{text:.40}");
    }
}

/// The hashes are the first half of HMAC-SHA-256, as Python's `hmac` gives it.
#[test]
fn masks_give_what_the_manual_says() {
    let masker = Masker::new("0123456789abcdef");
    let hash_of_42 = "8d24a2a526d5f556469db8b6280e3a7b";
    for (mask, ty, value, expected) in [
        ("hash", ColumnType::Text, "ann@example.com".into(), "9f70eb4f1d9f0194d58bc08c41ce2b3b".into()),
        ("hash", ColumnType::Int32, Value::Int(42), hash_of_42.into()),
        ("hash", ColumnType::Text, "42".into(), hash_of_42.into()),
        ("HASH", ColumnType::Decimal, "42.00".into(), hash_of_42.into()),
        ("hash", ColumnType::Text, Value::Null, Value::Null),
        ("redact", ColumnType::Date, Value::Int(1), "[redacted]".into()),
        ("null", ColumnType::Text, "x".into(), Value::Null),
        ("last(2)", ColumnType::Text, "aéöü".into(), "****öü".into()),
        ("last(2)", ColumnType::Int32, Value::Int(12), "****".into()),
    ] {
        assert_eq!(masker.apply(&masker.parse(mask).unwrap().unwrap(), &ty, value), expected, "{mask}");
    }
    assert_ne!(masker.parse("hash"), Masker::new("0123456789abcdeF").parse("hash"));
}

fn index_sql(text: &str) -> String {
    let spec = IndexSpec::new(text, text.split(',').map(|item| item.trim().to_owned()).collect_vec());
    let sql_name = |name: &str| ["a", "b", "Order Date", "x\"y"].into_iter().find(|own| *own == name);
    match spec.sql(&sql_name, &|text| format!("<{text}>"), true) {
        Ok(sql) => sql,
        Err(Unbuildable::Lacks(column)) => format!("lacks {column}"),
        Err(Unbuildable::Invalid(_)) => "invalid".into(),
    }
}

#[test]
fn an_index_is_spelled_from_its_tree_and_never_from_its_text() {
    for (text, sql) in [
        ("Order Date, x\"y", r#"("Order Date", "x""y")"#),
        ("a DESC NULLS LAST, b", r#"("a" DESC NULLS LAST, "b")"#),
        ("(a desc, b) where b is not null", r#"("a" DESC, "b") WHERE ("b" IS NOT NULL)"#),
        ("(a || b), lower(\"Order Date\")", r#"((("a" || "b")), (lower("Order Date")))"#),
        ("USING gin (a jsonb_path_ops)", r#"USING gin ("a" "jsonb_path_ops")"#),
        ("using HASH a", r#"USING hash ("a")"#),
        ("(a->>'k''); --')::int", r#"((CAST(("a" ->> <k'); -->) AS INT)))"#),
        ("a /* ; */ -- );", r#"("a")"#),
        ("lower(c)", "lacks c"),
        ("a, Order Dat", "lacks Order Dat"),
        ("a); DROP TABLE t; --", "invalid"),
        ("pg_sleep(10)", "invalid"),
        ("public.lower(a)", "invalid"),
        ("a WHERE b IN (SELECT 1)", "invalid"),
        ("a::regclass, lower(b)", "invalid"),
        ("USING evil (a)", "invalid"),
    ] {
        assert_eq!(index_sql(text), sql, "{text}");
    }
}
