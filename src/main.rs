fn main() -> std::process::ExitCode {
    ifmatch::main()
}
