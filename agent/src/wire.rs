//! Sends and receives the framed messages of a supervisor's sockets, on the agent's runtime.

use std::io::{self, ErrorKind};

use prost::Message;
use rota_proto::{MAX_MESSAGE_BYTES, ToSupervisor, to_supervisor};
use rota_supervisor::spool::AttemptFolder;
use rota_supervisor::wire::frame;
use rota_transport::socket;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub async fn send(socket: &mut (impl AsyncWrite + Unpin), message: &impl Message) -> io::Result<()> {
    socket.write_all(&frame(message)).await
}

/// Dropping the future loses the stream's place.
pub async fn receive<M: Message + Default>(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<M> {
    let length = socket.read_u32().await? as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(ErrorKind::InvalidData.into());
    }
    let mut bytes = vec![0; length];
    socket.read_exact(&mut bytes).await?;
    Ok(M::decode(&bytes[..])?)
}

/// Asks an attempt's supervisor one question, on a connection of its own.
pub async fn ask<M: Message + Default>(folder: &AttemptFolder, question: to_supervisor::Message) -> io::Result<M> {
    let mut supervisor = socket::connect(&folder.socket()).await?;
    send(&mut supervisor, &ToSupervisor { message: Some(question) }).await?;
    receive(&mut supervisor).await
}
