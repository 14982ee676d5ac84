fn main() -> std::process::ExitCode {
    ifmatch::cli::main()
}
