fn main() -> std::process::ExitCode {
    tapline::cli::main()
}
