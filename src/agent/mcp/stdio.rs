//! One message a line, on standard input and output.

use std::io;

use rmcp::model::{ClientJsonRpcMessage, GetExtensions, RequestId, ServerJsonRpcMessage};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServiceExt};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader, Empty, Split, Stdin, Stdout};

use super::Backend;
use super::handler::Handler;
use super::tools::Message;

/// Serves until the client closes standard input.
pub async fn serve_stdio(backend: impl Backend) -> io::Result<()> {
    let lines = Lines {
        input: BufReader::new(tokio::io::stdin()).split(b'\n'),
        output: AsyncRwTransport::new(tokio::io::empty(), tokio::io::stdout()),
    };
    match Handler::new(backend).serve(lines).await {
        Ok(running) => running.waiting().await.map(drop).map_err(io::Error::other),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(io::Error::other(error)),
    }
}

/// Unlike `rmcp`'s own transport, it gives each request its [`Message`].
struct Lines {
    input: Split<BufReader<Stdin>>,
    output: AsyncRwTransport<RoleServer, Empty, Stdout>,
}

impl Transport<RoleServer> for Lines {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.output.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            let line = self.input.next_segment().await.ok()??;
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            match serde_json::from_slice(line) {
                Ok(ClientJsonRpcMessage::Request(mut request)) => {
                    request.request.extensions_mut().insert(Message(line.to_vec().into()));
                    return Some(ClientJsonRpcMessage::Request(request));
                }
                Ok(other) => return Some(other),
                Err(_) if line.is_empty() => {}
                // In a task, because `receive` may be dropped at any await.
                Err(error) => drop(tokio::spawn(self.output.send(unreadable(line, &error)))),
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await
    }
}

/// With the request's id where it has one, so that its sender does not wait for ever.
fn unreadable(line: &[u8], error: &serde_json::Error) -> ServerJsonRpcMessage {
    #[derive(Deserialize)]
    struct Addressed {
        id: RequestId,
    }
    let cause = format!("this is not an MCP message: {error}");
    match serde_json::from_slice(line) {
        Ok(Addressed { id }) => {
            ServerJsonRpcMessage::error(ErrorData::invalid_request(cause, None), Some(id))
        }
        Err(_) => ServerJsonRpcMessage::error(ErrorData::parse_error(cause, None), None),
    }
}
