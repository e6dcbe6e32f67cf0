/** What ChainTopology's "library" stage needs. It is in a jar of its own, to be given with --jars. */
public class ChainLibrary {
    public static long next(long number) {
        return number + 1;
    }
}
