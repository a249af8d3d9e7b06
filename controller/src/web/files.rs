//! The files of the page, which are built into the program.

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

macro_rules! served {
    ($name:literal, $kind:expr) => {
        (concat!("/", $name), $kind, include_str!(concat!("page/", $name)))
    };
}

/// Each with its path, its type and its content.
pub const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    served!("icon.svg", "image/svg+xml"),
    served!("style.css", STYLE),
    served!("accounts.js", SCRIPT),
    served!("address.js", SCRIPT),
    served!("charts.js", SCRIPT),
    served!("cluster.js", SCRIPT),
    served!("feed.js", SCRIPT),
    served!("job.js", SCRIPT),
    served!("jobs.js", SCRIPT),
    served!("key.js", SCRIPT),
    served!("live.js", SCRIPT),
    served!("main.js", SCRIPT),
    served!("node.js", SCRIPT),
    served!("timeline.js", SCRIPT),
    served!("view.js", SCRIPT),
];
