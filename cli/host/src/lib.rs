//! What the commands and the daemons of one host must agree on: options, folders, locks and links.

pub mod links;
pub mod local_lock;
pub mod options;
pub mod pid_file;
pub mod replay;
pub mod store;

pub const CONTROLLER_DIR: &str = "/var/lib/rota-controller";
pub const AGENT_DIR: &str = "/var/lib/rota-agent";
/// Within a controller's folder: its log, snapshots and history.
pub const DATA_FOLDER: &str = "data";
pub const CONTROLLER_PORT: u16 = 7410;
pub const AGENT_PORT: u16 = 7411;
