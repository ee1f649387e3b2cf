//! What every command has besides its own flags: examples, the exit status, and `-X`.

use clap::{Arg, ArgAction};

/// A command's help shows the first `MAX_EXAMPLES` of its own. The main help shows the first of all.
const EXAMPLES: [&str; 48] = [
    "demo",
    "demo --brokers localhost:9092 --keep-running",
    "check --config shop",
    "run --config shop",
    "run -X stream.kafka.topic.name=shop.public.orders --until-caught-up",
    "status --config shop --json",
    "load orders.jsonl -X table.name=orders -X table.key=id",
    "topic set shop.public.orders table.index.by_customer=customer_id",
    "topic add shop.public.carts stream.kafka.start.from=latest",
    "topic jump shop.public.orders",
    "topic rearm --all",
    "topic show shop.public.orders",
    "status shop.public.orders",
    "status --filter orders",
    "status --check",
    "wait --config shop",
    "wait shop.public.orders --offset 2:1234",
    "wait --source-position 0/16B3748 --timeout 5s",
    "topic unblock shop.transaction",
    "explain orders 42",
    "explain order_lines 42 3 --changes 100",
    "verify shop.public.orders --config shop",
    "verify --config shop --source postgres://reader@db/shop",
    "verify --config shop --source mysql://reader@db/shop --repair --rate 20000",
    "table list --config shop",
    "table rename orders purchases",
    "table rename-column orders note comment",
    "table drop-column customers birthday --dry-run",
    "table retype orders placed_at timestamptz",
    "table rekey orders tenant,id --fill tenant=1",
    "table refill orders",
    "table restore-column customers birthday",
    "table drop old_orders",
    "search list --config shop",
    "search rebuild orders --config shop",
    "search drop old_orders",
    "compact --config shop",
    "baseline --config shop",
    "rebuild --config shop",
    "rebuild --config shop --into postgres://freshet@db/copy",
    "dead-letters list",
    "dead-letters replay shop.public.orders 0:1234",
    "dead-letters discard shop.public.orders --all",
    "import-connector sink.json --into shop",
    "migrate --config shop",
    "completions bash >~/.local/share/bash-completion/completions/freshet",
    "completions zsh >~/.zfunc/_freshet",
    "completions fish >~/.config/fish/completions/freshet.fish",
];
const MAX_EXAMPLES: usize = 8;
const EXIT_STATUS: &str = "Exit status: 0 fine, 1 failed or differs, 2 bad usage or configuration.";

/// Adds examples and the `-X` option to a command and its subcommands. `path` is the words that lead to it,
/// each followed by a space.
///
/// `-X` cannot be a global option: clap keeps only the innermost occurrences of one, so a `-X` before the
/// command would be dropped silently. Each command gets its own, and `Args::read` gathers them all.
pub fn with_extras(command: clap::Command, path: &str) -> clap::Command {
    let option = Arg::new("X").short('X').value_name("KEY=VALUE").action(ArgAction::Append);
    let own = EXAMPLES.iter().filter(|example| format!("{example} ").starts_with(path)).take(MAX_EXAMPLES);
    let examples: String = own.map(|example| format!("\n  freshet {example}")).collect();
    let heading = if examples.is_empty() { String::new() } else { format!("Examples:{examples}\n\n") };
    command
        .arg(option.help("Sets a property, over any file"))
        .after_help(heading + EXIT_STATUS)
        .mut_subcommands(|inner| {
            let path = format!("{path}{} ", inner.get_name());
            with_extras(inner, &path)
        })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::args::Args;

    #[test]
    fn every_example_parses_and_every_command_has_one() {
        for example in EXAMPLES {
            let words = example.split(' ').take_while(|word| !word.starts_with('>'));
            with_extras(Args::command(), "")
                .try_get_matches_from(["freshet"].into_iter().chain(words))
                .unwrap();
        }
        for command in with_extras(Args::command(), "").get_subcommands() {
            assert!(
                command.get_after_help().unwrap().to_string().starts_with("Examples"),
                "{}",
                command.get_name()
            );
        }
    }
}
