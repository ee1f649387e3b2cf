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
        self.alterations().any(|known| known.kind == kind && is_same_record(known, alteration))
    }

    /// The alteration's kind as it is entered. `ADD COLUMN IF NOT EXISTS` may have done nothing, but counts as stated
    /// if an earlier statement left the column's name free.
    fn settled(&self, alteration: &Alteration) -> AlterationKind {
        let mut kind = alteration.kind.clone();
        if let AlterationKind::Added { column, is_stated: is_stated @ false, .. } = &mut kind {
            let is_earlier = |known: &&Alteration| {
                if is_same_record(known, alteration) {
                    known.kind.takes(column)
                } else {
                    alteration.at.supersedes_in_source(&known.at)
                }
            };
            let mut earlier = self.alterations().rev().filter(is_earlier);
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

    /// The alterations of one statement must be entered together, and in its order.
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
        let position = self.alterations().take_while(|known| !known.at.supersedes(at)).count();
        // The rows have been through the later alterations already, which may have moved or replaced these columns.
        let own = kind.columns();
        let overtaking: Vec<Vec<&str>> = self
            .alterations()
            .skip(position)
            .filter(|later| !later.at.is_from_another_source(at))
            .map(|later| later.kind.columns())
            .filter(|names| names.iter().any(|name| own.contains(name)))
            .collect();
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
        for known in self.alterations().filter(|known| swap.supersedes_in_source(&known.at)) {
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

    /// The version at which this statement first came, if it is a repeat. A statement that is sent again has the same
    /// time at the source, which counts only seconds. So a renaming that has been undone since is not taken to be
    /// repeated: the source may have run it twice within that second.
    fn earlier_sending(&self, alteration: &Alteration) -> Option<Version> {
        let is_undone = |known: &Alteration| match &known.kind {
            AlterationKind::Renamed { from, to } => {
                let back = AlterationKind::Renamed { from: to.clone(), to: from.clone() };
                self.alterations().any(|later| later.kind == back && later.at.supersedes(&known.at))
            }
            _ => false,
        };
        let is_same = |known: &&Alteration| {
            alteration.source_ms != 0
                && known.source_ms == alteration.source_ms
                && known.kind == alteration.kind
                && alteration.at.supersedes_in_source(&known.at)
                && !is_undone(known)
        };
        self.alterations().find(is_same).map(|known| known.at)
    }

    /// `has_column` says whether the changes, or the table, have the column that an addition adds.
    pub fn reach(&self, entry: &Entry, has_column: bool) -> Reach {
        let Alteration { at, kind, .. } = &entry.alteration;
        let others = || self.alterations().filter(|other| !other.at.is_from_another_source(at));
        let is_given_again =
            |name: &str| others().any(|other| !at.supersedes(&other.at) && other.kind.gives(name));
        let was_in_use =
            |name: &str| others().any(|other| !other.at.supersedes(at) && other.kind.takes(name));
        let is_ever_taken = |name: &str| others().any(|other| other.kind.takes(name));
        let leeway = match kind {
            AlterationKind::Renamed { from, to } if is_given_again(from) || was_in_use(to) => Leeway::None,
            // Each name means only this column, so a change's names say which side of the renaming it is on.
            AlterationKind::Renamed { .. } => Leeway::BeforeAndAfter,
            AlterationKind::Added { column, .. } if is_ever_taken(column) => Leeway::None,
            // A later change may have a NULL of its own.
            AlterationKind::Added { is_stated: true, .. } if has_column => Leeway::Before,
            AlterationKind::Added { .. } => Leeway::BeforeAndAfter,
            _ => Leeway::None,
        };
        let is_stated =
            matches!(kind, AlterationKind::Renamed { .. } | AlterationKind::Added { is_stated: true, .. });
        Reach { at: *at, after: entry.repeats, leeway, may_replace: is_stated && entry.repeats.is_none() }
    }

    /// How many statements come after this version. Changes with equal counts mean the same by a column's name.
    pub fn statements_after(&self, version: Version) -> usize {
        let is_later = |entry: &&Entry| !entry.is_from_schema() && entry.alteration.at.supersedes(&version);
        self.entries.iter().filter(is_later).count()
    }
}
