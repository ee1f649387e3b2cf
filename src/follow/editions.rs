//! Decides when a new edition is needed, has it made, and turns readers to it once it is filled.

use super::lease::Lease;
use super::target::{Arrangement, Target};
use crate::index::{Index, Join};
use crate::model::{Error, Response, Result};
use crate::policy::follow::{Edition, FollowerSettings, FollowerState, Layout, LayoutChange, Queue};

pub struct Editions<'a> {
    pub settings: &'a FollowerSettings,
    pub index: &'a mut Index,
    pub lease: &'a mut Lease,
    pub target: &'a dyn Target,
}

/// What holds until the next review.
pub struct Reviewed {
    pub join: Join,
    /// Why the next edition cannot be made. The live one is fed meanwhile.
    pub obstacle: Option<Error>,
}

/// What the ledger and the tables say.
struct Facts {
    join: Join,
    rebuilds_asked: i64,
    has_everything_changed: bool,
}

impl Editions<'_> {
    /// `abandon` is called before a rebuild begins, which makes void whatever was taken from the outbox or the scan.
    pub fn review(&mut self, abandon: &mut dyn FnMut()) -> Result<Reviewed> {
        let mut facts = self.read_facts()?;
        let present = self.target.editions()?;
        let is_lost = |edition: &mut Edition| edition.is_made && !present.contains(&edition.number);
        let state = &mut self.lease.state;
        state.absent.clone_from(&facts.join.absent);
        let lost = [state.live.take_if(is_lost), state.next.take_if(is_lost)];
        if lost.iter().any(Option::is_some) {
            state.is_behind = true;
            tracing::warn!(follower = self.settings.name, "someone has deleted an edition");
        }

        let layout = self.layout(&facts.join)?;
        if self.begin_if_needed(&facts, &layout, abandon)? {
            facts = self.read_facts()?;
        }
        // An edition that is made, and cannot take a new field, must get no document that has it.
        let is_unmade = self.lease.state.next.as_ref().is_some_and(|next| !next.is_made);
        let obstacle = match self.make_ready(&facts.join) {
            Err(error) if is_unmade && error.response() != Response::Retry => Some(error),
            made => made.map(|()| None)?,
        };
        self.arrange(&self.lease.state.clone())?;
        self.lease.state.checked.clone_from(&self.settings.definition);
        Ok(Reviewed { join: facts.join, obstacle })
    }

    fn read_facts(&mut self) -> Result<Facts> {
        let FollowerSettings { name, documents, .. } = self.settings;
        self.index.read(|tx| {
            Ok(Facts {
                rebuilds_asked: self.lease.claim.check(tx)?.rebuilds_asked,
                join: tx.documents().join(name, documents)?,
                has_everything_changed: !tx.ledger().outbox(name).oldest(Queue::Everything, 1)?.is_empty(),
            })
        })
    }

    fn layout(&self, join: &Join) -> Result<Layout> {
        Ok(Layout {
            key: join.describe_key(),
            links: join.describe_links(),
            fields: self.target.fields(join)?,
            definition: self.settings.definition.clone(),
        })
    }

    /// Returns whether it has begun a rebuild.
    fn begin_if_needed(&mut self, facts: &Facts, layout: &Layout, abandon: &mut dyn FnMut()) -> Result<bool> {
        let state = &self.lease.state;
        let change = state.editions().last().map(|newest| newest.layout.change_to(layout));
        let is_asked = facts.rebuilds_asked > state.rebuilds_begun;
        let why_behind = match change {
            None => Some("there is no edition"),
            Some(_) if !facts.join.is_watched => Some("a table is new, or other columns of it are wanted"),
            Some(_) if facts.has_everything_changed => Some("too many rows have changed to list them"),
            Some(LayoutChange::Broken) => Some("a column has changed its name or its type"),
            Some(_) if state.is_behind && state.next.is_none() => Some("the last rebuild did not end"),
            Some(_) => None,
        };
        let why_else = match change {
            Some(LayoutChange::Redefined) => Some("the properties have changed"),
            _ => is_asked.then_some("an operator has asked for it"),
        };
        let Some(why) = why_behind.or(why_else) else { return Ok(false) };

        let FollowerSettings { name, documents, .. } = self.settings;
        abandon();
        let number = self.lease.next_version(self.index)?;
        self.lease.commit(self.index, |tx, state| {
            if why_behind.is_some() {
                tx.documents().watch_afresh(name, Some(documents))?;
            }
            tx.ledger().followers().forget_set_aside(name)?;
            state.is_behind |= why_behind.is_some() || state.set_aside > 0;
            state.set_aside = 0;
            state.set_aside_example = None;
            state.rebuilds_begun = facts.rebuilds_asked;
            let was_asked_for = is_asked || state.next.as_ref().is_some_and(|next| next.was_asked_for);
            let new = Edition { number, layout: layout.clone(), was_asked_for, ..Edition::default() };
            // Readers have had the first edition while it was being filled, and keep it until there is a better one.
            let unfinished = state.next.replace(new).filter(|edition| edition.is_made);
            state.live = state.live.take().or(unfinished);
            Ok(())
        })?;
        tracing::info!(follower = name, "filling a new edition, since {why}");
        Ok(true)
    }

    /// Has the newest edition made, with every field.
    fn make_ready(&mut self, join: &Join) -> Result<()> {
        let layout = self.layout(join)?;
        let FollowerState { live, next, .. } = &mut self.lease.state;
        let Some(newest) = next.as_mut().or(live.as_mut()) else { return Ok(()) };
        match newest.layout.change_to(&layout) {
            LayoutChange::None if newest.is_made => return Ok(()),
            LayoutChange::None | LayoutChange::Grown => {}
            LayoutChange::Redefined | LayoutChange::Broken => return Err(has_changed()),
        }
        if !newest.is_made {
            self.target.make(newest.number, join)?;
        }
        self.target.grow(newest.number, join)?;
        newest.is_made = true;
        newest.layout = layout;
        self.lease.commit(self.index, |_, _| Ok(()))
    }

    fn arrange(&mut self, state: &FollowerState) -> Result<()> {
        let editions = state.editions().filter(|edition| edition.is_made).collect();
        self.target.arrange(&Arrangement { editions, pass: self.lease.pass, version: self.lease.version() })
    }

    /// Turns readers to the next edition, if that is filled. All that it was sent must have been published.
    pub fn promote(&mut self) -> Result<()> {
        if !self.lease.state.next.as_ref().is_some_and(|next| next.is_filled) {
            return Ok(());
        }
        // This stores that it is filled, and finds out whether this is still the owner, before the old one is deleted.
        self.lease.commit(self.index, |_, _| Ok(()))?;
        let mut promoted = self.lease.state.clone();
        promoted.live = promoted.next.take();
        self.arrange(&promoted)?;
        self.lease.commit(self.index, |_, state| {
            state.live = state.next.take().map(|next| Edition { was_asked_for: false, ..next });
            state.is_behind = false;
            Ok(())
        })?;
        tracing::info!(follower = self.settings.name, "readers have the new edition");
        Ok(())
    }
}

pub fn has_changed() -> Error {
    Error::outage("a table was altered a moment ago", "It is read again")
}
