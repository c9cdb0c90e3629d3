//! The page's files, which are part of the binary.

macro_rules! embed {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../page/", $path)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "actions.js",
    "api.js",
    "chart.js",
    "dom.js",
    "format.js",
    "frame.js",
    "icons.js",
    "index.html",
    "listing.js",
    "main.js",
    "parts.js",
    "style/frame.css",
    "style/lists.css",
    "style/overview.css",
    "style/parts.css",
    "style/theme.css",
    "text.js",
    "updates.js",
    "verdict.js",
    "views/agents.js",
    "views/demo.js",
    "views/find.js",
    "views/findings.js",
    "views/mail.js",
    "views/overview.js",
    "views/queues.js",
    "views/relays.js",
];

/// A file's content type and its text.
pub(crate) fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = if path.is_empty() { "index.html" } else { path };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let kind = match name.rsplit_once('.')?.1 {
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        _ => "text/html; charset=utf-8",
    };
    Some((kind, text))
}
