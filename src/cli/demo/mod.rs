pub fn run() -> super::Result {
    Ok(super::Exit::Done)
}
