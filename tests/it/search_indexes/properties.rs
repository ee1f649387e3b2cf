//! Mistakes in a search index's properties. No server is needed to find them.

use crate::support::World;
use crate::support::db::Backend;

#[test]
fn a_mistake_names_its_file_and_its_remedy() {
    const URL: &str = "search.url=http://127.0.0.1:1";
    for (main, name, text, expected) in [
        ("", "a", "search.table=t", "search.url is not set"),
        ("search.url=me:hush@host", "a", "search.table=t", "freshet.properties:1: search.url cannot be that"),
        ("search.table=t", "a", "", "Set it in search/NAME.properties"),
        ("search.user=me", "a", "", "Set both search.user and search.password"),
        (URL, "a", "", "a.properties: the file names no table"),
        (URL, "My Orders", "search.table=t", "My Orders cannot be the name"),
        (URL, "a", "search.table=t\ntable.key=id", "a.properties:2: table.key is not a search index's"),
        (URL, "a", "search.table=t\nsearch.parent.p.table=u", "search.parent.p.on is not set"),
        (URL, "a", "search.table=t\nsearch.mapping.file=bare.json", r#"bare.json: "properties" is not"#),
        (URL, "a", "search.table=t\nsearch.mapping.file=cut.json", "cut.json: EOF while parsing"),
    ] {
        let world = World::without_kafka(Backend::Sqlite);
        world.file("config/freshet.properties", main);
        world.file(&format!("config/search/{name}.properties"), text);
        world.file("config/search/bare.json", r#"{"properties": {}}"#);
        world.file("config/search/cut.json", r#"{"mappings": "#);
        let output = world.freshet(&["search", "list", "--config", "config"]);
        assert!(output.code == Some(2) && output.stderr.contains(expected), "{text}: {}", output.stderr);
        assert!(!output.stderr.contains("hush"));
    }
}
