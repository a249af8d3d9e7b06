//! Answers the commands that send one call in a frame. They share the socket with those that speak gRPC.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use futures::{Stream, StreamExt};
use http::header::{CONTENT_TYPE, TE};
use http::{Request, Version};
use http_body_util::{BodyExt, Full, Limited};
use nix::sys::socket::{MsgFlags, recv};
use prost::Message;
use prost::bytes::Bytes;
use rota_call::frame;
use rota_proto::framed_answer::Answer;
use rota_proto::{FramedAnswer, FramedCall};
use rota_transport::is_transient;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::body::Body;
use tonic::{Code, Status};

use super::peer::{Connection, Peer};
use super::relay::Relay;

/// For a connection's first byte, and then for the whole of a framed call. A command gives up on one much sooner.
const PATIENCE: Duration = Duration::from_secs(10);
/// Before each of gRPC's messages: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;

/// Serves the connections that begin with a frame, and gives the others.
pub fn serve(
    connections: impl Stream<Item = Connection> + Send + 'static,
    relay: Relay,
) -> impl Stream<Item = io::Result<Connection>> {
    let (others, mut unframed) = mpsc::channel(1);
    let accept = connections.for_each(move |connection| {
        let (relay, others) = (relay.clone(), others.clone());
        tokio::spawn(async move {
            match timeout(PATIENCE, first_byte(&connection.socket)).await {
                Ok(Some(byte)) if byte == frame::MARK[0] => drop(timeout(PATIENCE, answer(connection, relay)).await),
                Ok(Some(_)) => drop(others.send(Ok(connection)).await),
                Ok(None) | Err(_) => {}
            }
        });
        std::future::ready(())
    });
    // Accepting goes on only while the stream is polled, so the socket closes with it.
    futures::stream::poll_fn(move |context| unframed.poll_recv(context)).take_until(Box::pin(accept))
}

async fn first_byte(socket: &UnixStream) -> Option<u8> {
    let mut first = [0];
    let peek = || Ok(recv(socket.as_raw_fd(), &mut first, MsgFlags::MSG_PEEK)?);
    (socket.async_io(Interest::READABLE, peek).await.ok()? > 0).then_some(first[0])
}

/// It hangs up where it has no final answer, and the command then tries gRPC.
async fn answer(Connection { mut socket, peer }: Connection, relay: Relay) -> Option<()> {
    let mut head = [0; frame::HEAD_BYTES];
    socket.read_exact(&mut head).await.ok()?;
    let mut message = vec![0; frame::length(head).ok()?];
    socket.read_exact(&mut message).await.ok()?;
    let request = to_grpc(FramedCall::decode(Bytes::from(message)).ok()?, peer.clone())?;
    let answer = tokio::select! {
        biased;
        reply = reply_to(request, relay) => match reply {
            Ok(reply) => Answer::Reply(reply?),
            Err(status) if is_transient(&status) => return None,
            Err(status) => Answer::Refusal(status.message().into()),
        },
        // The command has gone.
        _ = socket.read_u8() => return None,
    };
    socket.write_all(&frame::encode(&FramedAnswer { answer: Some(answer) })?).await.ok()
}

fn to_grpc(call: FramedCall, peer: Peer) -> Option<Request<Body>> {
    let length = (call.request.len() as u32).to_be_bytes();
    let body = Full::new(Bytes::from([&[0][..], &length, &call.request].concat()));
    let request = Request::post(format!("/{}", call.method)).version(Version::HTTP_2).extension(peer);
    let request = request.header(CONTENT_TYPE, "application/grpc").header(TE, "trailers");
    let mut request = request.body(Body::new(body)).ok()?;
    if let Some(trace) = Some(call.traceparent).filter(|it| (1..256).contains(&it.len())).and_then(|it| it.parse().ok())
    {
        request.headers_mut().insert("traceparent", trace);
    }
    Some(request)
}

/// `None` unless it is one whole message that fits a frame.
async fn reply_to(request: Request<Body>, relay: Relay) -> Result<Option<Bytes>, Status> {
    let (head, body) = relay.pass_on(request).await?.into_parts();
    let Ok(body) = Limited::new(body, frame::MAX_MESSAGE_BYTES).collect().await else { return Ok(None) };
    match Status::from_header_map(body.trailers().unwrap_or(&head.headers)) {
        Some(status) if status.code() == Code::Ok => Ok(only_message(body.to_bytes())),
        Some(status) => Err(status),
        None => Ok(None),
    }
}

fn only_message(body: Bytes) -> Option<Bytes> {
    let (&[is_compressed, ref length @ ..], message) = body.split_first_chunk::<PREFIX_BYTES>()?;
    (is_compressed == 0 && u32::from_be_bytes(*length) as usize == message.len()).then(|| body.slice(PREFIX_BYTES..))
}
