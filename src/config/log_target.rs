//! Where a log's lines go.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use serde::Deserialize;

/// A file, or standard output, which is written `-`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "PathBuf")]
pub enum LogTarget {
    StandardOutput,
    File(PathBuf),
}

impl From<PathBuf> for LogTarget {
    fn from(path: PathBuf) -> Self {
        if path.as_os_str() == "-" { Self::StandardOutput } else { Self::File(path) }
    }
}

impl From<OsString> for LogTarget {
    fn from(argument: OsString) -> Self {
        PathBuf::from(argument).into()
    }
}

impl fmt::Display for LogTarget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StandardOutput => formatter.write_str("on standard output"),
            Self::File(path) => path.display().fmt(formatter),
        }
    }
}
