//! Logs on standard error: terse lines for people, or JSON for programs.
//!
//! An event's fields only repeat what its message says, so the terse form leaves them out.

pub(crate) mod children;
mod json;
pub(crate) mod node;
mod queue;

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    env,
    ffi::OsString,
    fmt,
    io::{self, IsTerminal},
    panic::{self, PanicHookInfo},
};

use clap::Error;
use mirrornet_common::secret;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
};
use tracing_subscriber::{
    filter::Targets,
    fmt::{
        FmtContext, FormatEvent, FormatFields,
        format::{DefaultVisitor, Writer},
    },
    prelude::*,
    registry::LookupSpan,
};

use self::json::JsonLine;
pub(crate) use self::queue::{Stderr, flush};
use crate::Name;
use crate::cli::failure::Exit;

/// The environment variable that stands in for `--log-format`.
const FORMAT_VARIABLE: &str = "MIRROR_LOG_FORMAT";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct LogOptions {
    /// Log in more detail
    #[arg(short, long, global = true, conflicts_with = "quiet")]
    verbose: bool,
    /// Log only errors
    #[arg(short, long, global = true)]
    quiet: bool,
    /// How to write the log on standard error. With json, every line is one object
    #[arg(long, global = true, value_enum, value_name = "FORMAT", default_value = "text")]
    #[arg(env = FORMAT_VARIABLE)]
    log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Starts logging. `libraries` is the level of the `mirrornet_*` crates without `-v` or `-q`.
pub(crate) fn start(options: &LogOptions, acting_as: Option<Name>, libraries: LevelFilter) {
    let (command, libraries, others) = match (options.quiet, options.verbose) {
        (true, _) => (Level::ERROR, LevelFilter::ERROR, Level::ERROR),
        (_, true) => (Level::DEBUG, LevelFilter::DEBUG, Level::WARN),
        _ => (Level::INFO, libraries, Level::ERROR),
    };
    let targets = Targets::new()
        .with_target("mirrornet::", command)
        .with_target("mirrornet_metrics", command)
        .with_target("mirrornet_registry", command)
        .with_target("mirrornet", libraries)
        // A link to a NATS route reports its own failures.
        .with_target("async_nats", LevelFilter::OFF)
        .with_default(others);
    if options.log_format == LogFormat::Json {
        json::enable();
    }
    if let Some(name) = acting_as {
        node::set_for_process(name);
    }
    panic::set_hook(Box::new(report_panic));
    let lines = tracing_subscriber::fmt::layer().event_format(LineFormat).with_writer(|| Stderr);
    tracing_subscriber::registry().with(targets).with(lines).init();
}

/// Whether standard error may show a progress bar, which neither `-q` nor a JSON log allows.
pub(crate) fn allows_progress() -> bool {
    !json::is_enabled() && tracing::enabled!(Level::INFO)
}

fn report_panic(panic: &PanicHookInfo<'_>) {
    let backtrace = Backtrace::capture();
    let text = match backtrace.status() {
        BacktraceStatus::Captured => format!("{panic}\n{backtrace}"),
        _ => panic.to_string(),
    };
    let line =
        if json::is_enabled() { JsonLine::new(Level::ERROR, text).to_string() } else { text };
    queue::write(format!("{line}\n").as_bytes());
    flush();
}

struct LineFormat;

impl<S, N> FormatEvent<S, N> for LineFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        if json::is_enabled() {
            return writeln!(line, "{}", JsonLine::of(event));
        }
        line.write_str(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        })?;
        node::of_thread().map_or(Ok(()), |name| write!(line, "{name}: "))?;
        writeln!(line, "{}", event_text(event))
    }
}

/// What a line of the log says of an event. The bindings word their logs with it too.
pub fn event_text(event: &Event<'_>) -> String {
    let mut text = String::new();
    let mut words = DefaultVisitor::new(Writer::new(&mut text), true);
    let is_foreign = !event.metadata().target().starts_with("mirrornet");
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
        if is_foreign || field.name() == "message" {
            words.record_debug(field, value);
        }
    });
    text
}

/// Prints help, or what is wrong with `args` in the format that they ask for. This happens before
/// the log has started. Returns the exit code.
pub(crate) fn report_usage_error(error: &Error, args: &[OsString]) -> u8 {
    let rendered = error.render().to_string();
    let text = secret::redact(&rendered);
    let is_json = asks_for_json(args);
    // Help goes to standard output, and a terminal gets clap's colours.
    if text == rendered && (!error.use_stderr() || (!is_json && io::stderr().is_terminal())) {
        error.exit();
    }
    if is_json {
        let line =
            JsonLine::new(Level::ERROR, text.strip_prefix("error: ").unwrap_or(&text).trim_end());
        let line = line.with("event", "exit").with("code", Exit::Usage as u8);
        queue::write(format!("{line}\n").as_bytes());
    } else {
        queue::write(text.as_bytes());
    }
    Exit::Usage as u8
}

fn asks_for_json(args: &[OsString]) -> bool {
    let words: Vec<_> = args.iter().map(|word| word.to_string_lossy()).collect();
    let options = words.iter().take_while(|word| *word != "--").enumerate();
    let given = options.filter_map(|(at, word)| match word.strip_prefix("--log-format")? {
        "" => words.get(at + 1).map(|value| &**value),
        rest => rest.strip_prefix('='),
    });
    match given.last() {
        Some(format) => format == "json",
        None => env::var_os(FORMAT_VARIABLE).is_some_and(|format| format == "json"),
    }
}
