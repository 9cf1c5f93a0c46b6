fn main() -> std::process::ExitCode {
    meshjoin::cli::main()
}
