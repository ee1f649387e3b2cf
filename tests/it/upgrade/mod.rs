//! The last release's binary together with today's. `scripts/check-upgrade.sh` builds it and runs these.

mod carry_on;
mod fixtures;
mod respelled;
mod shop;
mod side_by_side;
