//! Enters alterations in a history, and says what each reaches.

use super::stored::{Entry, History};
use crate::model::{Alteration, AlterationKind, Fill, Leeway, Reach, Suspicion, SuspicionKind, Version};

/// What follows from entering some alterations.
#[derive(Default)]
pub struct Entered {
    /// The stored rows have yet to go through these, in this order.
    pub to_apply: Vec<Entry>,
    pub suspicions: Vec<Suspicion>,
}

fn is_same_record(one: &Alteration, other: &Alteration) -> bool {
    Version { log: other.at.log, ..one.at } == other.at
}

impl History {
    /// Whether this very record has been entered. A topic that is reset brings it again under another number.
    pub fn knows(&self, alteration: &Alteration) -> bool {
        let kind = self.settled(alteration);
        self.entries
            .iter()
            .any(|Entry { alteration: known, .. }| known.kind == kind && is_same_record(known, alteration))
    }

    /// `ADD COLUMN IF NOT EXISTS` has surely added a column if its name was free since an earlier statement.
    fn settled(&self, alteration: &Alteration) -> AlterationKind {
        let mut kind = alteration.kind.clone();
        if let AlterationKind::Added { column, is_stated: is_stated @ false, .. } = &mut kind {
            let is_earlier = |known: &&Alteration| match is_same_record(known, alteration) {
                true => known.kind.takes(column),
                false => {
                    alteration.at.supersedes(&known.at) && !known.at.is_from_another_source(&alteration.at)
                }
            };
            let mut earlier = self.entries.iter().rev().map(|entry| &entry.alteration).filter(is_earlier);
            let last = earlier.find(|known| known.kind.takes(column) || known.kind.gives(column));
            *is_stated = last.is_some_and(|known| known.kind.takes(column));
        }
        kind
    }

    /// What the older rows have in a column that was added.
    pub fn addition_of(&self, name: &str) -> Option<(&Entry, &Fill)> {
        self.entries.iter().rev().find_map(|entry| match &entry.alteration.kind {
            AlterationKind::Added { column, fill, .. } if column == name => Some((entry, fill)),
            _ => None,
        })
    }

    /// Those of one statement must be entered together, and in its order.
    pub fn enter(&mut self, alterations: &[Alteration]) -> Entered {
        let mut entered = Entered::default();
        for alteration in alterations {
            if self.knows(alteration) {
                continue;
            }
            let first_sent = self.earlier_sending(alteration).unwrap_or(alteration.at);
            self.insert(alteration.clone(), &mut entered);
            if alteration.kind != AlterationKind::GhostSwappedIn {
                continue;
            }
            let Some(kinds) = self.ghost_alterations(first_sent) else {
                entered.suspicions.push(Suspicion::of_table(SuspicionKind::UnfollowedStatement));
                continue;
            };
            for kind in kinds {
                self.insert(Alteration { kind, ..alteration.clone() }, &mut entered);
            }
        }
        entered
    }

    fn insert(&mut self, alteration: Alteration, entered: &mut Entered) {
        let alteration = Alteration { kind: self.settled(&alteration), ..alteration };
        let entry = Entry { repeats: self.earlier_sending(&alteration), alteration, shown_from: None };
        let Alteration { at, kind, .. } = &entry.alteration;
        let position = self.entries.iter().take_while(|known| !known.alteration.at.supersedes(at)).count();
        // The rows have been through the later ones already, which may have moved or replaced these columns.
        let own = kind.columns();
        let later = self.entries[position..].iter().map(|later| &later.alteration);
        let mut overtaking: Vec<Vec<&str>> = later
            .filter(|later| !later.at.is_from_another_source(at))
            .map(|later| later.kind.columns())
            .collect();
        overtaking.retain(|names| names.iter().any(|name| own.contains(name)));
        if overtaking.is_empty() {
            entered.to_apply.push(entry.clone());
        }
        for name in overtaking.iter().filter_map(|names| names.last()) {
            entered.suspicions.push(Suspicion::new(name, SuspicionKind::AlteredOutOfOrder));
        }
        if let (AlterationKind::Renamed { from, to }, None) = (kind, entry.repeats) {
            for edit in &mut self.edits {
                if !edit.kind.follow_rename(from, to) {
                    break;
                }
            }
        }
        self.entries.insert(position, entry);
    }

    /// What the ghost that is swapped in at this version has been through. `None` if its making was not seen.
    fn ghost_alterations(&self, swap: Version) -> Option<Vec<AlterationKind>> {
        let mut pending = None;
        for Entry { alteration: known, .. } in &self.entries {
            if !swap.supersedes(&known.at) || known.at.is_from_another_source(&swap) {
                continue;
            }
            match (&known.kind, &mut pending) {
                (AlterationKind::GhostCreated, _) => pending = Some(Vec::new()),
                (AlterationKind::GhostAltered(kind), Some(kinds)) if !kinds.contains(&**kind) => {
                    kinds.push((**kind).clone());
                }
                (AlterationKind::GhostSwappedIn, _) => pending = None,
                _ => {}
            }
        }
        pending
    }

    /// A statement that is sent again has the same time at the source, which counts only seconds. So one that has
    /// been undone since, by a statement of that same second, is no repeat.
    fn earlier_sending(&self, alteration: &Alteration) -> Option<Version> {
        let is_undone = |known: &Alteration| match &known.kind {
            AlterationKind::Renamed { from, to } => {
                let back = AlterationKind::Renamed { from: to.clone(), to: from.clone() };
                self.entries
                    .iter()
                    .any(|later| later.alteration.kind == back && later.alteration.at.supersedes(&known.at))
            }
            _ => false,
        };
        let is_same = |known: &&Alteration| {
            alteration.source_ms != 0
                && (known.source_ms, &known.kind) == (alteration.source_ms, &alteration.kind)
                && !known.at.is_from_another_source(&alteration.at)
                && alteration.at.supersedes(&known.at)
                && !is_undone(known)
        };
        self.entries.iter().map(|entry| &entry.alteration).find(is_same).map(|known| known.at)
    }

    /// `has_column` says whether the changes, or the table, have the column that an addition adds.
    pub fn reach(&self, entry: &Entry, has_column: bool) -> Reach {
        let Alteration { at, kind, .. } = &entry.alteration;
        let others = || {
            self.entries
                .iter()
                .map(|other| &other.alteration)
                .filter(|other| !other.at.is_from_another_source(at))
        };
        let is_given_again =
            |name: &str| others().any(|other| !at.supersedes(&other.at) && other.kind.gives(name));
        let was_in_use =
            |name: &str| others().any(|other| !other.at.supersedes(at) && other.kind.takes(name));
        let is_ever_taken = |name: &str| others().any(|other| other.kind.takes(name));
        let (leeway, is_stated) = match kind {
            AlterationKind::Renamed { from, to } if is_given_again(from) || was_in_use(to) => {
                (Leeway::None, true)
            }
            // Each name means only this column, so a change's names say which side of the renaming it is on.
            AlterationKind::Renamed { .. } => (Leeway::BeforeAndAfter, true),
            AlterationKind::Added { column, is_stated, .. } if is_ever_taken(column) => {
                (Leeway::None, *is_stated)
            }
            // A later change may have a NULL of its own.
            AlterationKind::Added { is_stated: true, .. } if has_column => (Leeway::Before, true),
            AlterationKind::Added { is_stated, .. } => (Leeway::BeforeAndAfter, *is_stated),
            _ => (Leeway::None, false),
        };
        Reach { at: *at, after: entry.repeats, leeway, may_replace: is_stated && entry.repeats.is_none() }
    }

    /// How many statements come after this version. Changes with equal counts mean the same by a column's name.
    pub fn statements_after(&self, version: Version) -> usize {
        let is_later = |entry: &&Entry| !entry.is_from_schema() && entry.alteration.at.supersedes(&version);
        self.entries.iter().filter(is_later).count()
    }

    /// Whether some column once had this name, and was renamed.
    pub(super) fn has_given_up(&self, name: &str) -> bool {
        let is_from =
            |kind: &AlterationKind| matches!(kind, AlterationKind::Renamed { from, .. } if from == name);
        self.entries.iter().any(|entry| is_from(&entry.alteration.kind))
    }
}
