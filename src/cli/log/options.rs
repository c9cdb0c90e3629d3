//! The options that say how much to log, and in which format.

/// The environment variable that stands in for `--log-format`.
pub(crate) const FORMAT_VARIABLE: &str = "MIRROR_LOG_FORMAT";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct LogOptions {
    /// Log in more detail
    #[arg(short, long, global = true, conflicts_with = "quiet")]
    pub verbose: bool,
    /// Log only errors
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// How to write the log on standard error. With json, every line is one object
    #[arg(long, global = true, value_enum, value_name = "FORMAT", default_value = "text")]
    #[arg(env = FORMAT_VARIABLE)]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}
