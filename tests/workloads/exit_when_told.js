// Preloaded, it has SIGTERM end Node in the way that writes --cpu-prof's file.
process.on("SIGTERM", () => process.exit());
