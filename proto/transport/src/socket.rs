//! The Unix socket on which an agent serves the commands of its host.

use std::io;
use std::path::{Path, PathBuf};

use hyper_util::rt::TokioIo;
pub use rota_call::route::{FILE_NAME, SYSTEM_PATH};
use rota_system::ShortPath;
use tokio::net::UnixStream;
use tonic::transport::Endpoint;

use crate::Channel;

pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(ShortPath::new(path)?.path()).await
}

/// Connects on first use, and again after a failure.
pub fn channel(path: PathBuf) -> Channel {
    let connector = tower::service_fn(move |_| {
        let path = path.clone();
        async move { connect(&path).await.map(TokioIo::new) }
    });
    Channel::local(Endpoint::from_static("http://agent").connect_with_connector_lazy(connector))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_works_in_a_deep_folder() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("deep".repeat(50)).join(FILE_NAME);
        std::fs::create_dir(path.parent().unwrap()).unwrap();
        let _listener = tokio::net::UnixListener::bind(ShortPath::new(&path).unwrap().path()).unwrap();
        assert!(path.exists());
        connect(&path).await.unwrap();
    }
}
