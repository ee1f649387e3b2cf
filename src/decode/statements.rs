//! Turns what a statement did to source tables into tablets for their targets.

use super::event::{SourceName, Statement};
use super::format::ddl::{self, Clause, Step, TableName};
use super::table::{SourceTable, Tables, added_column};
use super::wire::limits::excerpt;
use crate::model::{
    Alteration, AlterationKind, ColumnType, Fill, Op, Origin, Result, Shape, SourceTag, Suspicion,
    SuspicionKind, Tablet, Version,
};

/// gh-ost and Percona's pt-online-schema-change make a table's ghost under the name `_TABLE` and one of these.
const GHOST_SUFFIXES: [&str; 2] = ["_gho", "_new"];
/// They swap the table itself out under one of these.
const LEFTOVER_SUFFIXES: [&str; 2] = ["_del", "_old"];
/// gh-ost keeps a log of its own.
const LOG_SUFFIXES: [&str; 1] = ["_ghc"];

/// Collects one statement's tablets, so that an error adds nothing.
struct Follower<'a> {
    tables: &'a Tables,
    statement: &'a Statement<'a>,
    version: Version,
    swaps_ghost_in: bool,
    tablets: Vec<Tablet>,
}

/// A source table's database and name.
type Name = (String, String);

/// `version` is the message's.
pub fn tablets_of(statement: &Statement<'_>, version: Version, tables: &Tables) -> Result<Vec<Tablet>> {
    let mut follower = Follower { tables, statement, version, swaps_ghost_in: false, tablets: Vec::new() };
    match ddl::read(&statement.sql) {
        Some(steps) => {
            let is_swap = |step: &Step| matches!(step, Step::Rename { from, to } if owner(&from.table, &GHOST_SUFFIXES) == Some(&to.table));
            follower.swaps_ghost_in = steps.iter().any(is_swap);
            steps.into_iter().try_for_each(|step| follower.follow(step))?;
        }
        None if statement.table.is_empty() => {}
        None => follower.suspect(&(statement.database.to_string(), statement.table.to_string()))?,
    }
    Ok(follower.tablets)
}

/// The table for whose online schema change this one was made, to go by its name.
pub fn helped_table(helper: &str) -> Option<&str> {
    [&GHOST_SUFFIXES[..], &LEFTOVER_SUFFIXES, &LOG_SUFFIXES]
        .iter()
        .find_map(|suffixes| owner(helper, suffixes))
}

fn owner<'n>(name: &'n str, suffixes: &[&str]) -> Option<&'n str> {
    let name = name.strip_prefix('_')?;
    suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).filter(|owner| !owner.is_empty())
}

fn ghost_owner((database, table): &Name) -> Option<Name> {
    Some((database.clone(), owner(table, &GHOST_SUFFIXES)?.to_owned()))
}

fn source((database, table): &Name) -> SourceTable<'_> {
    SourceTable { name: SourceName { database, table, ..SourceName::default() }, ..SourceTable::default() }
}

impl Follower<'_> {
    fn follow(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Create(name) => match ghost_owner(&self.resolve(name)) {
                Some(owner) => self.alter(&owner, vec![AlterationKind::GhostCreated]),
                None => Ok(()),
            },
            Step::Alter(name, clauses) => self.follow_clauses(&self.resolve(name), &clauses),
            Step::Rename { from, to } => self.rename(&self.resolve(from), &self.resolve(to)),
            Step::Drop(name) => self.empty(&self.resolve(name)),
            Step::DropDatabase(database) => {
                let prefix = format!("{database}.");
                let known = self.tables.sources().filter_map(|source| source.strip_prefix(&prefix));
                let known: Vec<Name> = known.map(|table| (database.clone(), table.to_owned())).collect();
                known.iter().try_for_each(|name| self.empty(name))
            }
        }
    }

    /// A server may ignore the case of tables' names. The message then has the name as the rows do.
    fn resolve(&self, name: TableName) -> Name {
        let spelled = |written: String, own: &str| {
            if written.eq_ignore_ascii_case(own) { own.to_owned() } else { written }
        };
        let Statement { database, table, .. } = self.statement;
        (
            name.database.map_or_else(|| database.to_string(), |written| spelled(written, database)),
            spelled(name.table, table),
        )
    }

    fn follow_clauses(&mut self, name: &Name, clauses: &[Clause]) -> Result<()> {
        let table = ghost_owner(name).unwrap_or(name.clone());
        if self.tables.settings.tables.keeps(&source(&table).qualified(None))
            && let Ok(target) = self.tables.target_name(source(&table).name)
        {
            for clause in clauses {
                if let Clause::RenameColumn { from, to } = clause {
                    let rules = self.tables.rules_of(&target);
                    rules.check_alias(from, to).and(rules.check_alias(to, from))?;
                }
            }
        }
        if !self.is_only_a_helper(name) {
            self.alter(name, self.kinds(name, clauses))?;
        }
        if let Some(owner) = ghost_owner(name) {
            let kinds = self.kinds(&owner, clauses).into_iter();
            self.alter(&owner, kinds.map(|kind| AlterationKind::GhostAltered(kind.into())).collect())?;
        }
        if clauses.contains(&Clause::MovesRows) { self.suspect(name) } else { Ok(()) }
    }

    /// A statement's renames happen at once, after it drops columns and before it adds any. To follow them one by one, a column
    /// must give its name up before another takes it.
    fn kinds(&self, name: &Name, clauses: &[Clause]) -> Vec<AlterationKind> {
        let settings = &self.tables.settings;
        let keeps = |column: &str| source(name).keeps_column(column, settings);
        let mut kinds = Vec::new();
        let mut renames = Vec::new();
        let mut additions = Vec::new();
        for clause in clauses {
            match clause {
                Clause::DropColumn(column) if keeps(column) => {
                    kinds.push(AlterationKind::Dropped { column: column.clone() })
                }
                Clause::RenameColumn { from, to } if keeps(from) && keeps(to) => {
                    renames.push((from.clone(), to.clone()))
                }
                // Its values have been left out until now.
                Clause::RenameColumn { to, .. } if keeps(to) => {
                    let (ty, fill) = (ColumnType::Unknown, Fill::UNKNOWN);
                    additions.push(AlterationKind::Added { column: to.clone(), ty, fill, is_stated: true });
                }
                Clause::AddColumn(column) if keeps(&column.name) => {
                    let is_declared = settings.types.contains_key(&column.name);
                    additions.push(added_column(column, self.statement.types, is_declared));
                }
                _ => {}
            }
        }
        while !renames.is_empty() {
            let is_free =
                |(_, to): &(String, String)| renames.iter().all(|(from, _)| !from.eq_ignore_ascii_case(to));
            let (from, to) = match renames.iter().position(is_free) {
                Some(at) => renames.remove(at),
                // The names go round in a circle, so one column steps aside.
                None => {
                    let aside = format!("{} (being renamed)", renames[0].0);
                    (std::mem::replace(&mut renames[0].0, aside.clone()), aside)
                }
            };
            kinds.push(AlterationKind::Renamed { from, to });
        }
        kinds.extend(additions);
        kinds
    }

    /// A ghost has the table's own rows, so the mirror keeps those that it has. No other renaming is followed.
    fn rename(&mut self, from: &Name, to: &Name) -> Result<()> {
        if ghost_owner(from).as_ref() == Some(to) {
            self.alter(to, vec![AlterationKind::GhostSwappedIn])?;
            self.empty(from)
        } else if self.swaps_ghost_in && owner(&to.1, &LEFTOVER_SUFFIXES) == Some(&from.1) {
            Ok(())
        } else {
            self.suspect(from)?;
            self.suspect(to)
        }
    }

    /// Whether it helps in another table's schema change, and has no target of its own.
    fn is_only_a_helper(&self, name: &Name) -> bool {
        let target = |name: &Name| self.tables.target_name(source(name).name).ok();
        helped_table(&name.1).is_some_and(|owner| target(&(name.0.clone(), owner.to_owned())) == target(name))
    }

    fn empty(&mut self, name: &Name) -> Result<()> {
        // No row is ever sent under a leftover table's name, so it needs no entry in the catalog.
        if self.is_only_a_helper(name) || owner(&name.1, &LEFTOVER_SUFFIXES).is_some() && !self.is_known(name)
        {
            return Ok(());
        }
        self.add(name, Op::Truncate, |tablet| tablet)
    }

    fn is_known(&self, name: &Name) -> bool {
        let own = self.tables.origin(&source(name)).source;
        self.tables.sources().any(|known| known == own)
    }

    fn alter(&mut self, name: &Name, kinds: Vec<AlterationKind>) -> Result<()> {
        if kinds.is_empty() {
            return Ok(());
        }
        let source_ms = self.statement.source_ms;
        self.add(name, Op::Alter, |tablet| {
            let at = tablet.version(0);
            tablet.altering(kinds.into_iter().map(|kind| Alteration { at, source_ms, kind }).collect())
        })
    }

    fn suspect(&mut self, name: &Name) -> Result<()> {
        let statement = excerpt(&self.statement.sql);
        self.add(name, Op::Alter, |tablet| {
            tracing::warn!(table = tablet.shape().table, statement, "this statement cannot be followed");
            tablet.suspecting([Suspicion::of_table(SuspicionKind::UnfollowedStatement)])
        })
    }

    /// The tablet names its source table only by its version's tag, since that may be none of the target's own.
    fn add(&mut self, name: &Name, op: Op, finish: impl FnOnce(Tablet) -> Tablet) -> Result<()> {
        let source = source(name);
        if !self.tables.settings.tables.keeps(&source.qualified(None)) {
            return Ok(());
        }
        let table = self.tables.checked_target_name(source.name)?;
        let origin = self.tables.origin(&source);
        let number = (self.tablets.len() as u32).min(SourceTag::MAX_ROWS - 1);
        let version = Version { row: SourceTag::of(&origin.source).0 + number, ..self.version };
        let shape = Shape { table, origin: Origin { source: String::new(), ..origin }, ..Shape::default() };
        self.tablets.push(finish(Tablet::of_table(shape, op, version)));
        Ok(())
    }
}
