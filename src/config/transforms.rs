//! Translates a sink connector's single message transforms.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::properties::{COLUMN_EXCLUDE, COLUMN_INCLUDE, DELETES, MASK, Property, RENAME};
use super::syntax::{list, whole_match};

#[derive(Default)]
pub struct Transforms {
    /// The properties for the topic's file.
    pub properties: BTreeMap<String, String>,
    /// What routers make of `${topic}`, with the placeholders of `table.name`.
    pub routed: Option<String>,
    pub notes: Vec<String>,
    /// The source's name for each field that has been renamed so far. A later transform sees the new one.
    source_names: BTreeMap<String, String>,
}

/// One transform's settings, without their prefix.
type Settings = BTreeMap<String, String>;

impl Transforms {
    /// Takes the transforms out of a connector's settings. `topics` are those that it names, if any.
    pub fn take(connector: &mut BTreeMap<String, String>, topics: Vec<String>) -> Self {
        let mut all = Self::default();
        for alias in list(&connector.remove("transforms").unwrap_or_default()) {
            let prefix = format!("transforms.{alias}.");
            let own = connector.extract_if(.., |key, _| key.starts_with(&prefix));
            let settings: Settings =
                own.map(|(key, value)| (key[prefix.len()..].to_owned(), value)).collect();
            let note = all.translate(&settings, &topics);
            let limited = if settings.contains_key("predicate") {
                ". Its predicate has no counterpart; see tables.TABLE.*"
            } else {
                ""
            };
            all.notes.push(format!("transforms.{alias}: {note}{limited}"));
        }
        all
    }

    /// Returns what the user should know.
    fn translate(&mut self, settings: &Settings, topics: &[String]) -> &'static str {
        match settings.get("type").and_then(|class| class.rsplit('.').next()).unwrap_or_default() {
            "ReplaceField$Value" => self.replace_fields(settings),
            "MaskField$Value" => self.mask_fields(settings),
            "ExtractNewRecordState" => self.extract_state(settings),
            "RegexRouter" if let Some(name) = routed_name(settings, topics) => {
                self.routed = Some(name);
                "translated; check table.name"
            }
            class if class.ends_with("Router") => {
                self.routed = Some("{table}".into());
                "taken to give the source table's name; check table.name"
            }
            _ => "no counterpart",
        }
    }

    /// The source's names for the fields that a setting lists, under either of its names.
    fn fields(&self, settings: &Settings, names: &[&str]) -> Vec<String> {
        let listed = names.iter().filter_map(|name| settings.get(*name)).flat_map(|fields| list(fields));
        listed.map(|field| self.source_names.get(&field).cloned().unwrap_or(field)).collect()
    }

    fn set_for(&mut self, property: &Property, column: &str, value: &str) {
        self.properties.insert(property.key_for(column), value.to_owned());
    }

    fn replace_fields(&mut self, settings: &Settings) -> &'static str {
        for (names, property) in
            [(["exclude", "blacklist"], &COLUMN_EXCLUDE), (["include", "whitelist"], &COLUMN_INCLUDE)]
        {
            let fields = self.fields(settings, &names);
            if fields.is_empty() {
                continue;
            }
            let mut patterns = fields.iter().map(|field| regex::escape(field)).join(",");
            // Excluded fields add up, but a later list of included ones replaces an earlier.
            if property.name == COLUMN_EXCLUDE.name
                && let Some(earlier) = self.properties.get(property.name)
            {
                patterns = format!("{earlier},{patterns}");
            }
            self.properties.insert(property.name.into(), patterns);
        }
        let earlier = self.source_names.clone();
        for rename in settings.get("renames").map(|renames| list(renames)).unwrap_or_default() {
            let Some((from, to)) = rename.split_once(':') else { continue };
            let source_name = earlier.get(from.trim()).map_or(from.trim(), String::as_str);
            self.set_for(&RENAME, source_name, to.trim());
            self.source_names.insert(to.trim().into(), source_name.into());
        }
        "translated"
    }

    fn mask_fields(&mut self, settings: &Settings) -> &'static str {
        let (mask, note) = match settings.contains_key("replacement") {
            true => ("redact", "translated, but the replacement is always the text [redacted]"),
            false => ("null", "translated, but the value becomes NULL, and not zero or empty"),
        };
        for field in self.fields(settings, &["fields"]) {
            self.set_for(&MASK, &field, mask);
        }
        note
    }

    fn extract_state(&mut self, settings: &Settings) -> &'static str {
        let mut modes = ["delete.handling.mode", "delete.tombstone.handling.mode"]
            .into_iter()
            .filter_map(|name| settings.get(name));
        if !modes.any(|mode| mode == "rewrite") {
            return "not needed, but fields that it added are no longer filled";
        }
        self.properties.insert(DELETES.name.into(), "soft".into());
        "translated, but a deleted row has _freshet_deleted_at, and __deleted and other added fields are no longer filled"
    }
}

/// The `table.name` that gives what a `RegexRouter` gives for each of the topics. `None` if there is no such name.
fn routed_name(settings: &Settings, topics: &[String]) -> Option<String> {
    let regex = whole_match(settings.get("regex")?).ok()?;
    let replacement = settings.get("replacement")?;
    let group = regex::Regex::new(r"\$(\d)").ok()?;
    if topics.is_empty() {
        // With no topic to try it on, a single group is taken for the table's name.
        let groups = group.find_iter(replacement).count();
        return (groups <= 1).then(|| group.replace(replacement, "{table}").into_owned());
    }
    let template = |topic: &String| {
        let found = regex.captures(topic)?;
        let parts = topic.rsplit('.').zip(["{table}", "{schema}"]).collect_vec();
        let placeholder = |used: &regex::Captures<'_>| {
            let text = found.get(used[1].parse().unwrap_or(0)).map_or("", |group| group.as_str());
            let part = parts.iter().find(|(part, _)| *part == text);
            part.map_or(text, |(_, placeholder)| placeholder).to_owned()
        };
        Some(group.replace_all(replacement, placeholder).into_owned())
    };
    topics.iter().map(template).all_equal_value().ok()?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translate(settings: &str, topics: &[&str]) -> Transforms {
        let pairs = settings.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        let mut connector =
            pairs.map(|(key, value)| (format!("transforms{key}"), value.to_owned())).collect();
        let done = Transforms::take(&mut connector, topics.iter().map(|topic| topic.to_string()).collect());
        assert!(connector.is_empty());
        done
    }

    #[test]
    fn a_later_transform_names_a_field_as_an_earlier_one_has_left_it() {
        let done = translate(
            "=unwrap,tidy,hide,blank .unwrap.type=io.debezium.transforms.ExtractNewRecordState
             .unwrap.delete.tombstone.handling.mode=rewrite .tidy.type=x.ReplaceField$Value .tidy.renames=mail:email
             .tidy.exclude=a.b,c .hide.type=x.MaskField$Value .hide.fields=email .hide.replacement=X
             .blank.type=x.MaskField$Value .blank.fields=ssn",
            &[],
        );
        assert_eq!(
            done.properties.iter().map(|(key, value)| format!("{key}={value}")).join(" "),
            r"column.exclude.list=a\.b,c table.column.mail.mask=redact table.column.mail.rename=email table.column.ssn.mask=null table.deletes=soft"
        );
    }

    #[test]
    fn a_router_becomes_a_name_with_placeholders() {
        for (regex, replacement, topics, name) in [
            (r"(\w+)\.(\w+)\.(\w+)", "$2_$3", &["shop.public.a", "shop.sales.b"][..], "{schema}_{table}"),
            (r"(\w+)\.public\.(.*)", "$1_$2", &["shop.public.a"], "shop_{table}"),
            (r"shop\.public\.(.*)", "raw_$1", &[], "raw_{table}"),
            (".*", "everything", &[], "everything"),
        ] {
            let settings = format!("=r .r.type=x.RegexRouter .r.regex={regex} .r.replacement={replacement}");
            assert_eq!(translate(&settings, topics).routed.unwrap(), name);
        }
    }
}
