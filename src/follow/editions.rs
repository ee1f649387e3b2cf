//! Decides when a new edition is needed, has it made, and turns readers to it once it is filled.

use super::lease::Lease;
use super::refusals::forget_set_aside;
use super::scan::Scan;
use super::snapshot::has_changed;
use super::target::{Arrangement, Target};
use crate::index::{Index, Join};
use crate::model::{Error, Response, Result};
use crate::policy::follow::{
    Edition, Findings, FollowerEntry, FollowerSettings, FollowerState, Layout, LayoutChange, Queue, Rebuild,
};

pub struct Editions<'a> {
    pub settings: &'a FollowerSettings,
    pub index: &'a mut Index,
    pub lease: &'a mut Lease,
    pub target: &'a dyn Target,
}

/// What holds until the next review.
pub struct Reviewed {
    pub join: Join,
    /// Why the next edition cannot be made, or be given to readers. The live one is fed meanwhile.
    pub obstacle: Option<Error>,
    /// For an edition that this review has both begun and made.
    pub scan: Option<Scan>,
}

/// What the ledger and the tables say.
struct Facts {
    join: Join,
    entry: FollowerEntry,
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
            tracing::warn!(follower = self.settings.name, "someone has deleted a copy");
        }

        let layout = self.layout(&facts.join)?;
        let mut scan = None;
        if self.begin_if_needed(&facts, &layout, abandon)? {
            facts = self.read_facts()?;
            // Making the edition takes a while, in which a new table may grow a good deal.
            scan.insert(Scan::new(None, self.settings.batch_bytes)).read_ahead(self.index, &facts.join)?;
        }
        // An edition that is made, and cannot take a new field, must get no document that has it.
        let is_unmade = self.lease.state.next.as_ref().is_some_and(|next| !next.is_made);
        let obstacle = match self.make_ready(&facts.join) {
            Err(error) if is_unmade && error.response() != Response::Retry => Some(error),
            made => made.map(|()| None)?,
        };
        self.arrange(&self.lease.state)?;
        self.lease.state.checked.clone_from(&self.settings.definition);
        if obstacle.is_some() {
            // Until the edition is made, changes leave the outbox without reaching it, and the scan must find those too.
            scan = None;
        }
        Ok(Reviewed { join: facts.join, obstacle: obstacle.or_else(|| self.refusal_to_promote()), scan })
    }

    fn refusal_to_promote(&self) -> Option<Error> {
        let state = &self.lease.state;
        let next = state.next.as_ref()?;
        if let Some(cause) = &next.given_up {
            return Some(Error::conflict(
                cause,
                "Correct the mapping, or correct the rows and run `freshet search rebuild`",
            ));
        }
        (next.is_filled && !state.may_promote()).then(|| {
            Error::conflict(
                format!("the new index refuses {} of the documents, so readers keep the old one", state.set_aside),
                "Correct the mapping or the rows. To do without those documents, run `freshet search rebuild --force`",
            )
        })
    }

    fn read_facts(&mut self) -> Result<Facts> {
        let FollowerSettings { name, documents, .. } = self.settings;
        self.index.read(|tx| {
            Ok(Facts {
                entry: self.lease.claim.check(tx)?,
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
            absent: join.absent.clone(),
        })
    }

    /// Returns whether it has begun a rebuild.
    fn begin_if_needed(&mut self, facts: &Facts, layout: &Layout, abandon: &mut dyn FnMut()) -> Result<bool> {
        let entry = FollowerEntry { state: self.lease.state.clone(), ..facts.entry };
        let findings = Findings {
            layout,
            is_watched: facts.join.is_watched,
            has_everything_changed: facts.has_everything_changed,
        };
        let Some(Rebuild { reason, is_outbox_void, may_lack_documents }) =
            Rebuild::needed(&entry, &findings)?
        else {
            return Ok(false);
        };

        let FollowerSettings { name, documents, .. } = self.settings;
        abandon();
        let number = self.lease.next_version(self.index)?;
        self.lease.commit(self.index, |tx, state| {
            if is_outbox_void {
                tx.documents().watch_afresh(name, Some(documents))?;
            }
            // During a rebuild, what is set aside was refused by the next edition, and says nothing of the readers' own.
            state.is_behind |= is_outbox_void || (state.set_aside > 0 && state.next_to_feed().is_none());
            state.trouble = None;
            forget_set_aside(tx, name, state)?;
            let is_asked = entry.rebuilds_asked > state.rebuilds_begun;
            state.rebuilds_begun = entry.rebuilds_asked;
            let was_asked_for = is_asked || state.next.as_ref().is_some_and(|next| next.was_asked_for);
            let new = Edition {
                number,
                layout: layout.clone(),
                was_asked_for,
                may_lack_documents,
                ..Edition::default()
            };
            // Readers have had the first edition while it was being filled, and keep it until there is a better one.
            let unfinished = state.next.replace(new).filter(|edition| edition.is_made);
            state.live = state.live.take().or(unfinished);
            Ok(())
        })?;
        tracing::info!(follower = name, "filling a new copy, since {reason}");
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

    fn arrange(&self, state: &FollowerState) -> Result<()> {
        let editions = state.editions().filter(|edition| edition.is_made).collect();
        self.target.arrange(&Arrangement { editions, pass: self.lease.pass, version: self.lease.version() })
    }

    /// Turns readers to the next edition, if that is ready. All that it was sent must have been published.
    pub fn promote(&mut self) -> Result<()> {
        if !self.lease.state.may_promote() {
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
        tracing::info!(follower = self.settings.name, "readers have the new copy");
        Ok(())
    }
}
