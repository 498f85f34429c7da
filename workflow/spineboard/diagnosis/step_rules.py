"""How the tools of added stages spell their faults: art, Geant4, GENIE, Pandora, MPI and others."""

from spineboard.diagnosis.rule import Rank, Rule, listed

STEPS = (
    Rule("setup_error", "setup", listed("""
        ---- Configuration BEGIN | ---- PluginNotFound BEGIN | ---- PluginLibraryLoadError BEGIN
        ---- DictionaryNotFound BEGIN | ---- ServiceNotFound BEGIN | ---- Parse error BEGIN
        ---- Can't find key BEGIN | ---- search_path BEGIN | ---- MissingDictionary BEGIN
        Failed to parse the configuration file | Can't find file ... .fcl
        ENSDFSTATE.dat is not found | G4Exception : PART70000 | G4Exception : PART70001
        environment variable G4 ... not defined | G4LEDATA environment variable not set
        G4Exception : em0006 | G4Exception : had014 | G4GDML: ERROR | G4Exception : InvalidRead
        ***** COMMAND NOT FOUND | Can not open a macro file
        ReadSettings ... Invalid xml | ReadSettings ... throw STATUS_CODE_
        Failure in reading pandora settings | No registered algorithm of type
        GTL library is not linked | There are not enough slots available
        PMI2_Init failed | PMI_Init returned | OPAL ERROR: | Unable to locate a modulefile
        ERROR: Found no match for product | ERROR: Version conflict | matches no installed packages
        Error in <TGeoManager::Import>
    """), Rank.SYMPTOM),
    Rule("corrupt_input", "input_file", listed("""
        ---- FileOpenError BEGIN | ---- FileReadError BEGIN | ---- DataCorruption BEGIN
        ---- MismatchedInputFiles BEGIN | Requested number of events ... is non-positive
        hadd exiting due to error in
    """), Rank.SYMPTOM),
    Rule("host_oom", "workers", ("---- BadAlloc BEGIN",), Rank.SYMPTOM),
)  # fmt: skip
