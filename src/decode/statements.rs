//! Turns what a statement did to source tables into tablets for their targets.

use super::event::Statement;
use super::format::ddl::{self, Clause, Step, TableName};
use super::source_name::SourceName;
use super::table::{Tables, added_column};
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
    /// Whether any of the statement's steps gives a ghost the name of its table.
    swaps_ghost_in: bool,
    tablets: Vec<Tablet>,
}

type Name<'a> = SourceName<&'a str>;

/// `version` is the message's.
pub fn tablets_of(statement: &Statement<'_>, version: Version, tables: &Tables) -> Result<Vec<Tablet>> {
    let steps = ddl::read(&statement.sql);
    let mut follower = Follower { tables, statement, version, swaps_ghost_in: false, tablets: Vec::new() };
    match &steps {
        Some(steps) => {
            follower.swaps_ghost_in = steps.iter().any(swaps_ghost_in);
            steps.iter().try_for_each(|step| follower.follow(step))?;
        }
        None if statement.source.table.is_empty() => {}
        None => follower.suspect(statement.source.borrowed())?,
    }
    Ok(follower.tablets)
}

/// If `helper` is named like one of the tables that an online schema change makes, returns the table that is being
/// changed, provided that both have the same target.
pub fn helped_table<'n>(helper: Name<'n>, tables: &Tables) -> Option<Name<'n>> {
    let all_suffixes = [&GHOST_SUFFIXES[..], &LEFTOVER_SUFFIXES, &LOG_SUFFIXES];
    let table = all_suffixes.iter().find_map(|suffixes| owner(helper.table, suffixes))?;
    let helped = Name { table, ..helper };
    (tables.targets.of(helped) == tables.targets.of(helper)).then_some(helped)
}

/// The `TABLE` in a name that is `_TABLE` and one of the suffixes.
fn owner<'n>(name: &'n str, suffixes: &[&str]) -> Option<&'n str> {
    let name = name.strip_prefix('_')?;
    suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).filter(|owner| !owner.is_empty())
}

fn swaps_ghost_in(step: &Step) -> bool {
    matches!(step, Step::Rename { from, to } if owner(&from.table, &GHOST_SUFFIXES) == Some(&to.table))
}

fn ghost_owner(name: Name<'_>) -> Option<Name<'_>> {
    Some(Name { table: owner(name.table, &GHOST_SUFFIXES)?, ..name })
}

impl<'a> Follower<'a> {
    fn follow(&mut self, step: &'a Step) -> Result<()> {
        match step {
            Step::Create(name) => match ghost_owner(self.resolve(name)) {
                Some(owner) => self.alter(owner, vec![AlterationKind::GhostCreated]),
                None => Ok(()),
            },
            Step::Alter(name, clauses) => self.follow_clauses(self.resolve(name), clauses),
            Step::Rename { from, to } => self.rename(self.resolve(from), self.resolve(to)),
            Step::Drop(name) => self.empty(self.resolve(name)),
            Step::DropDatabase(database) => {
                let prefix = format!("{database}.");
                for table in self.tables.sources().filter_map(|source| source.strip_prefix(&prefix)) {
                    self.empty(Name { database, table, ..Name::default() })?;
                }
                Ok(())
            }
        }
    }

    /// A server may ignore the case of tables' names, so the SQL may spell one unlike the rows' messages do. The
    /// statement's own message has the rows' spelling, which is preferred.
    fn resolve(&self, name: &'a TableName) -> Name<'a> {
        let spelled =
            |written: &'a str, own: &'a str| if written.eq_ignore_ascii_case(own) { own } else { written };
        let Name { database, table, .. } = self.statement.source.borrowed();
        Name {
            database: spelled(name.database.as_deref().unwrap_or(database), database),
            table: spelled(&name.table, table),
            ..Name::default()
        }
    }

    fn follow_clauses(&mut self, name: Name<'_>, clauses: &[Clause]) -> Result<()> {
        let table = ghost_owner(name).unwrap_or(name);
        if table.is_included(&self.tables.settings)
            && let Ok(target) = self.tables.targets.of(table)
        {
            for clause in clauses {
                if let Clause::RenameColumn { from, to } = clause {
                    let rules = self.tables.rules_of(&target);
                    rules.check_alias(from, to).and(rules.check_alias(to, from))?;
                }
            }
        }
        if helped_table(name, self.tables).is_none() {
            self.alter(name, self.kinds(name, clauses))?;
        }
        if let Some(owner) = ghost_owner(name) {
            let kinds = self.kinds(owner, clauses).into_iter();
            self.alter(owner, kinds.map(|kind| AlterationKind::GhostAltered(kind.into())).collect())?;
        }
        if clauses.contains(&Clause::MovesRows) { self.suspect(name) } else { Ok(()) }
    }

    /// A statement's renames happen at once, after it drops columns and before it adds any. To follow them one by one, a column
    /// must give its name up before another takes it.
    fn kinds(&self, name: Name<'_>, clauses: &[Clause]) -> Vec<AlterationKind> {
        let settings = &self.tables.settings;
        let keeps = |column: &str| settings.columns.keeps(&name.column_names(column, settings));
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
                // The column lists left the column out under its old name, so it is new to the target.
                Clause::RenameColumn { to, .. } if keeps(to) => {
                    additions.push(AlterationKind::Added {
                        column: to.clone(),
                        ty: ColumnType::Unknown,
                        fill: Fill::UNKNOWN,
                        is_stated: true,
                    });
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

    /// A ghost that is swapped in has the same rows as the table that it replaces, so the target keeps its rows. No
    /// other renaming is followed.
    fn rename(&mut self, from: Name<'_>, to: Name<'_>) -> Result<()> {
        if ghost_owner(from) == Some(to) {
            self.alter(to, vec![AlterationKind::GhostSwappedIn])?;
            self.empty(from)
        } else if self.swaps_ghost_in && owner(to.table, &LEFTOVER_SUFFIXES) == Some(from.table) {
            Ok(())
        } else {
            self.suspect(from)?;
            self.suspect(to)
        }
    }

    fn empty(&mut self, name: Name<'_>) -> Result<()> {
        // No row is ever sent under a leftover table's name, so it needs no entry in the catalog.
        let is_leftover = owner(name.table, &LEFTOVER_SUFFIXES).is_some() && !self.tables.has_carried(name);
        if is_leftover || helped_table(name, self.tables).is_some() {
            return Ok(());
        }
        self.add(name, Op::Truncate, |tablet| tablet)
    }

    fn alter(&mut self, name: Name<'_>, kinds: Vec<AlterationKind>) -> Result<()> {
        if kinds.is_empty() {
            return Ok(());
        }
        let source_ms = self.statement.place.source_ms;
        self.add(name, Op::Alter, |tablet| {
            let at = tablet.version(0);
            tablet.altering(kinds.into_iter().map(|kind| Alteration { at, source_ms, kind }).collect())
        })
    }

    fn suspect(&mut self, name: Name<'_>) -> Result<()> {
        let statement = excerpt(&self.statement.sql);
        self.add(name, Op::Alter, |tablet| {
            tracing::warn!(table = tablet.shape().table, statement, "this statement cannot be followed");
            tablet.suspecting([Suspicion::of_table(SuspicionKind::UnfollowedStatement)])
        })
    }

    /// The tablet names its source table only by its version's tag, since the table may not be one of
    /// the target's origins.
    fn add(&mut self, name: Name<'_>, op: Op, finish: impl FnOnce(Tablet) -> Tablet) -> Result<()> {
        if !name.is_included(&self.tables.settings) {
            return Ok(());
        }
        let targets = &self.tables.targets;
        let table = targets.checked(name)?;
        let number = (self.tablets.len() as u32).min(SourceTag::MAX_ROWS - 1);
        let version = Version { row: SourceTag::of(&name.path()).0 + number, ..self.version };
        let origin = Origin { topic: targets.origin_topic().to_owned(), ..Origin::default() };
        let shape = Shape { table, origin, ..Shape::default() };
        self.tablets.push(finish(Tablet::of_table(shape, op, version)));
        Ok(())
    }
}
