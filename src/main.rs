fn main() -> std::process::ExitCode {
    meshjoin::run_command()
}
