//! The layouts of one topic's tables, and the changes that have been added to them.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use super::columns::{ColumnReaders, too_wide};
use super::layout::{DecodedRow, Layout};
use super::source::SourceTable;
use super::targets::Targets;
use super::{guards, renames};
use crate::config::{KeyFormat, Serializer, TableSettings};
use crate::decode::format::lookalikes;
use crate::decode::source_name::SourceName;
use crate::decode::value::toast::Unavailable;
use crate::decode::wire::limits::MAX_FIELDS;
use crate::decode::wire::token::{Fields, Token};
use crate::model::{Change, Column, Error, Key, Op, Origin, Result, Shape, Tablet, Version, link_halves};
use crate::policy::shaping::{Rules, Shaper, Stamps};

/// How many layouts are kept aside in case their schemas come again.
const MAX_SPARE_LAYOUTS: usize = 8;
/// Once this many tablets wait, or a table has this many columns, a layout that only adds columns takes over the
/// tablet of the layout before it. Until then each layout has its own tablet, so that an error can name the record
/// that brought a column.
const FEW_TABLETS: usize = 8;
const FEW_COLUMNS: usize = 32;

/// One layout is *current*: the one that [`Self::read`] or the tombstone router chose last. Changes are added
/// to that one.
pub struct Tables {
    pub targets: Targets,
    pub settings: TableSettings,
    pub unavailable: Unavailable,
    layouts: Vec<(LayoutId, Layout)>,
    positions: HashMap<LayoutId, usize>,
    /// The position of the current layout. It is tried first, since changes come in runs for one table.
    pub current: usize,
    /// Layouts that were replaced by one for another schema, oldest first. They keep their changes.
    spare: Vec<(LayoutId, Layout)>,
    /// Rises whenever a layout is made. Rows that were read before that may no longer fit.
    pub layouts_made: u64,
    /// Whether the include and exclude lists have left out any change.
    pub(super) has_excluded: bool,
    /// The tables that earlier runs filled from this topic.
    remembered: Vec<Shape>,
    /// All of those tables, even the ones that are no longer written to, if any column is masked. Their columns
    /// show when a masked one has been renamed.
    masked: Vec<Shape>,
    /// Truncates, and the tablets of layouts that have been replaced.
    finished: Vec<Tablet>,
    /// The size and the number of the changes since the last [`Self::take`].
    pub bytes: usize,
    pub rows: usize,
    /// How many tablets those changes are in.
    pub tablets: usize,
    pub zero_dates: u64,
    /// The stamps of the changes' records, if any table needs them.
    pub stamps: Stamps,
}

/// What a layout is for. A new layout replaces the one with the same id.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum LayoutId {
    /// The rows of a source table.
    Rows(SourceName<String>),
    /// The tombstones for a target of which this decoder has read no row. Its columns are only the key's.
    Tombstones { target: String, key_schema: String },
}

impl Tables {
    /// With `keeps_targets`, a source table's changes go to the table that it has filled, whatever `table.name` says.
    pub fn new(
        topic: &str,
        is_kafka: bool,
        settings: TableSettings,
        mut remembered: Vec<Shape>,
        keeps_targets: bool,
    ) -> Self {
        remembered.retain(|shape| !shape.origin.is_journal);
        let has_masks = settings.rules.any(|rules| !rules.applied.shaping.masks.is_empty());
        let masked = if has_masks { remembered.clone() } else { Vec::new() };
        let targets = Targets::new(&settings.name, topic, is_kafka, &remembered, keeps_targets);
        match targets.only() {
            // Targets under an earlier `table.name` are no longer written to.
            Some(only) if !keeps_targets || remembered.iter().any(|shape| shape.table == only) => {
                remembered.retain(|shape| shape.table == only);
            }
            // Earlier dumps may have been of any table, and say nothing about this one.
            None if !is_kafka => remembered.clear(),
            _ => {}
        }
        Self {
            unavailable: Unavailable::new(&settings.unavailable),
            settings,
            layouts: Vec::new(),
            positions: HashMap::new(),
            current: 0,
            spare: Vec::new(),
            layouts_made: 0,
            has_excluded: false,
            remembered,
            masked,
            targets,
            finished: Vec::new(),
            bytes: 0,
            rows: 0,
            tablets: 0,
            zero_dates: 0,
            stamps: Stamps::new(),
        }
    }

    /// Hands over every change that has been added. The layouts stay.
    pub fn take(&mut self) -> Vec<Tablet> {
        let layouts = self.spare.iter_mut().chain(&mut self.layouts);
        self.finished.extend(layouts.filter_map(|(_, layout)| layout.builder.finish()));
        link_halves(&mut self.finished);
        self.bytes = 0;
        self.rows = 0;
        self.tablets = 0;
        let stamps = std::mem::take(&mut self.stamps);
        std::mem::take(&mut self.finished)
            .into_iter()
            .flat_map(|tablet| self.shape(tablet, &stamps))
            .collect()
    }

    /// Applies the filter, the masks and the other rules of the tablet's table.
    fn shape(&self, tablet: Tablet, stamps: &Stamps) -> Vec<Tablet> {
        let rules = self.rules_of(&tablet.shape().table);
        if Shaper::is_needless(tablet.shape(), rules) {
            return vec![tablet];
        }
        Shaper::new(tablet.shape(), rules).expect("its layout has tried this").apply(&tablet, stamps)
    }

    pub fn rules_of(&self, target: &str) -> &Arc<Rules> {
        self.settings.rules.of([target].into_iter().chain(self.targets.former_names(target)))
    }

    /// The current layout. It panics if none has been chosen.
    pub fn layout(&self) -> &Layout {
        &self.layouts[self.current].1
    }

    /// A position stays with its source table, but another layout may take it.
    pub fn layout_at(&self, position: usize) -> &Layout {
        &self.layouts[position].1
    }

    pub fn layout_mut(&mut self) -> &mut Layout {
        &mut self.layouts[self.current].1
    }

    /// Whether the source table's target has been made already, with a key that lacks this column.
    pub fn has_key_without(&mut self, source: SourceName<&str>, column: &str) -> bool {
        let lacks_it = |shape: &Shape| shape.key_names().all(|name| name != column);
        if self.select_rows_of(source) {
            return lacks_it(self.layout().shape());
        }
        let Ok(target) = self.targets.of(source) else { return false };
        self.shapes().find(|shape| shape.table == target).is_some_and(lacks_it)
    }

    /// The shape of each layout, in the order of their positions.
    pub(super) fn layout_shapes(&self) -> impl Iterator<Item = &Shape> {
        self.layouts.iter().map(|(_, layout)| layout.shape())
    }

    /// Every table that the topic is known to fill, from this run and from earlier ones.
    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.layout_shapes().chain(&self.remembered)
    }

    /// The source tables whose rows the topic is known to have carried, as their origins name them.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.shapes()
            .filter(|shape| shape.origin.has_rows())
            .map(|shape| shape.origin.source.as_str())
            .unique()
    }

    /// Whether the topic is known to have carried this source table's rows, other than as flat rows.
    pub fn has_carried(&self, source: SourceName<&str>) -> bool {
        let path = source.path();
        self.sources().any(|known| known == path)
    }

    /// The shape of the source table's target, if rows have made that already.
    pub fn known_shape(&mut self, source: SourceName<&str>) -> Option<&Shape> {
        if self.select_rows_of(source) {
            return Some(self.layout().shape());
        }
        let target = self.targets.of(source).ok()?;
        self.shapes().find(|shape| shape.table == target && shape.origin.has_rows())
    }

    /// Whether the topic is known to have carried rows with no envelope.
    pub fn has_flat_rows(&self) -> bool {
        self.shapes().any(|shape| shape.origin.has_rows() && shape.origin.is_flat)
    }

    /// Whether the topic is known to have carried rows in envelopes.
    pub fn has_envelopes(&self) -> bool {
        self.shapes().any(|shape| shape.origin.has_rows() && !shape.origin.is_flat)
    }

    /// Whether the include and exclude lists let the table in. A refusal is remembered.
    #[inline]
    pub fn is_included(&mut self, source: SourceName<&str>) -> bool {
        // A table that has a layout has passed the lists already, and looking that up costs less.
        let is_included = self.settings.tables.is_empty()
            || self.select_rows_of(source)
            || source.is_included(&self.settings);
        self.has_excluded |= !is_included;
        is_included
    }

    /// Reads `fields` as a row of the source table, and makes that table's layout the current one. If the row
    /// does not fit the layout, a new one replaces it.
    pub fn read<'a>(&mut self, source: &SourceTable<'_>, fields: &Fields<'a>) -> Result<DecodedRow<'a>> {
        if fields.0.len() > MAX_FIELDS {
            return Err(too_wide());
        }
        let is_known = self.select_rows_of(source.name);
        let has_layout = is_known && (self.layout().describes(source) || self.bring_back_spare(source));
        if has_layout
            && let Some(mut row) = self.layout().read(fields, &self.unavailable, source.keeps_absent)
        {
            self.layout().settle_key(&mut row, fields, source.is_key_nullable)?;
            return Ok(row);
        }
        let widens = has_layout && !guards::has_renamed_filter_column(self.layout(), fields);
        let mut layout = self.layout_for(source, fields, widens)?;
        let Some(mut row) = layout.read(fields, &self.unavailable, source.keeps_absent) else {
            return Err(Error::bad_record("a column appears twice", "Correct the producer"));
        };
        layout.settle_key(&mut row, fields, source.is_key_nullable)?;
        let earlier = if is_known { &self.layout().shape().columns } else { &[][..] };
        guards::check_masked_columns(
            &layout,
            fields,
            [earlier, columns_of(&self.masked, &layout.shape().table)],
        )?;
        if !has_layout && !source.is_binlog && !source.is_document() {
            if is_known {
                renames::suspect_beside(&mut layout, self.layout());
            } else {
                renames::suspect_since(&mut layout, &self.remembered);
            }
        }
        let id = LayoutId::Rows(source.name.map(|name| name.to_string()));
        if let Some(replaced) = self.install(id.clone(), layout) {
            if widens {
                self.go_on_from(replaced);
            } else if has_layout {
                self.retire(replaced);
            } else {
                self.set_aside(id, replaced);
            }
        }
        Ok(row)
    }

    /// Swaps the current layout for a spare one of its source table that describes the message, if there is one.
    fn bring_back_spare(&mut self, source: &SourceTable<'_>) -> bool {
        let (id, current) = &mut self.layouts[self.current];
        let Some((_, spare)) =
            self.spare.iter_mut().find(|(own, spare)| own == id && spare.describes(source))
        else {
            return false;
        };
        std::mem::swap(current, spare);
        true
    }

    fn set_aside(&mut self, id: LayoutId, layout: Layout) {
        self.spare.push((id, layout));
        if self.spare.len() > MAX_SPARE_LAYOUTS {
            let (_, oldest) = self.spare.remove(0);
            self.retire(oldest);
        }
    }

    /// Has the current layout take over the tablet of the layout that it has widened, unless tablets and columns are
    /// few. A tablet for each new column would take quadratic memory.
    fn go_on_from(&mut self, mut narrower: Layout) {
        let is_crowded = self.finished.len() >= FEW_TABLETS || narrower.shape().columns.len() >= FEW_COLUMNS;
        if is_crowded && let Some(bytes) = self.layout_mut().builder.take_over(&mut narrower.builder) {
            self.bytes += bytes;
        } else {
            self.retire(narrower);
        }
    }

    /// Finishes the tablet of a layout that is no longer used. It may have few rows, so the memory that its columns
    /// take by themselves is counted too.
    pub(super) fn retire(&mut self, mut layout: Layout) {
        if let Some(tablet) = layout.builder.finish() {
            self.bytes += Tablet::COLUMN_BYTES * tablet.shape().columns.len();
            self.finished.push(tablet);
        }
    }

    /// A layout that holds `fields`. It starts from the current layout's columns if `widens_current`, and
    /// otherwise from those of the message's schema.
    fn layout_for(
        &self,
        source: &SourceTable<'_>,
        fields: &Fields<'_>,
        widens_current: bool,
    ) -> Result<Layout> {
        lookalikes::refuse_wrapped_values(fields, source.key)?;
        // The placeholder for an unavailable value says nothing about its column's type.
        let mut typed = fields.clone();
        for (_, token) in &mut typed.0 {
            if self.unavailable.is(*token) {
                *token = Token::Null;
            }
        }
        let target = self.targets.of(source.name)?;
        let mut readers = if widens_current {
            self.layout().readers.clone()
        } else {
            ColumnReaders::of_schema(source, &self.settings, self.rules_of(&target))?
        };
        if let Some(known) = self.remembered.iter().find(|shape| shape.table == target) {
            readers.former = known.former_columns.clone();
        }
        readers.widen(&typed, source, &self.settings, columns_of(&self.remembered, &target))?;
        Layout::new(target, self.targets.origin(source), source, readers, &self.settings)
    }

    /// Makes the source table's layout the current one. Returns false if it has none.
    fn select_rows_of(&mut self, name: SourceName<&str>) -> bool {
        if let Some((LayoutId::Rows(current), _)) = self.layouts.get(self.current)
            && current.borrowed() == name
        {
            return true;
        }
        let id = LayoutId::Rows(name.map(|name| name.to_string()));
        let Some(&position) = self.positions.get(&id) else { return false };
        self.current = position;
        true
    }

    /// Makes a new layout the current one. It returns the one that it replaces, which may hold changes.
    #[must_use]
    pub(super) fn install(&mut self, id: LayoutId, layout: Layout) -> Option<Layout> {
        self.layouts_made += 1;
        self.current = *self.positions.entry(id.clone()).or_insert(self.layouts.len());
        if let Some((_, old)) = self.layouts.get_mut(self.current) {
            return Some(std::mem::replace(old, layout));
        }
        self.layouts.push((id, layout));
        None
    }

    /// Adds a change to the current layout's tablet. `row` must have been read in that layout.
    pub fn push(&mut self, op: Op, version: Version, row: &DecodedRow<'_>, link: Option<&Key>) {
        let missing = if op == Op::Delete { &[][..] } else { &row.missing };
        let change = Change { op, version, values: &row.values, missing, link };
        let builder = &mut self.layouts[self.current].1.builder;
        self.tablets += usize::from(builder.is_empty());
        self.bytes += builder.push(&change);
        self.rows += 1;
        self.zero_dates += row.zero_dates;
    }

    /// Adds a delete to the current layout's tablet. `new_key` is where the row goes in a change of key.
    pub fn delete(&mut self, key: &Key, version: Version, new_key: Option<&Key>) {
        self.push(Op::Delete, version, &self.layout().key_row(key), new_key);
    }

    /// Adds a truncate, as a tablet of its own that has no columns.
    pub fn truncate(&mut self, source: &SourceTable<'_>, version: Version) -> Result<()> {
        let table = self.targets.checked(source.name)?;
        let origin = self.targets.origin(source);
        let version = Version { row: source.tag(&origin, &self.settings).map_or(0, |tag| tag.0), ..version };
        self.add_tablet(Tablet::of_table(Shape { table, origin, ..Shape::default() }, Op::Truncate, version));
        Ok(())
    }

    /// Has the catalog record that the current layout's rows have other keys than their records, for later decoders.
    pub fn remember_other_keys(&mut self, version: Version) {
        let own = self.layout().shape();
        let origin = Origin { has_other_keys: true, ..own.origin.clone() };
        let shape = Shape { table: own.table.clone(), origin, ..Shape::default() };
        self.finished.push(Tablet::of_table(shape, Op::Alter, version));
    }

    /// Whether an earlier decoder has recorded that rows had other keys than their records. That no longer counts
    /// once `decode.key.format` names a binary serializer, since keys are then read in another way.
    pub fn has_had_other_keys(&self) -> bool {
        let is_binary =
            matches!(self.settings.key_format, KeyFormat::Serialized(Serializer::Integer | Serializer::Long));
        !is_binary && self.remembered.iter().any(|shape| shape.origin.has_other_keys)
    }

    /// Adds a truncate or a statement.
    pub fn add_tablet(&mut self, tablet: Tablet) {
        self.bytes += Change::FIXED_BYTES;
        self.rows += 1;
        self.tablets += 1;
        self.finished.push(tablet);
    }
}

fn columns_of<'a>(shapes: &'a [Shape], target: &str) -> &'a [Column] {
    shapes.iter().find(|shape| shape.table == target).map_or(&[], |shape| &shape.columns)
}
