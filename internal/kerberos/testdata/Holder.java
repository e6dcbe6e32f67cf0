import java.io.*;
import java.security.PrivilegedExceptionAction;
import java.util.*;
import javax.security.auth.Subject;
import javax.security.auth.kerberos.KerberosTicket;
import javax.security.auth.login.LoginContext;
import org.ietf.jgss.*;

/** Prints its ticket as a topology's credential. Then it reads one, and with that alone prints a login to storm/localhost. */
public class Holder {
    public static void main(String[] args) throws Exception {
        LoginContext login = new LoginContext("StormClient");
        login.login();
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (ObjectOutputStream out = new ObjectOutputStream(bytes)) {
            out.writeObject(login.getSubject().getPrivateCredentials(KerberosTicket.class).iterator().next());
        }
        System.out.println(Base64.getEncoder().encodeToString(bytes.toByteArray()));

        byte[] renewed = Base64.getDecoder().decode(new Scanner(System.in).nextLine());
        KerberosTicket ticket = (KerberosTicket) new ObjectInputStream(new ByteArrayInputStream(renewed)).readObject();
        if (!ticket.isCurrent() || !ticket.isRenewable() || !ticket.isForwardable()) {
            throw new IllegalStateException("the ticket has lost a flag, or is over: " + ticket.getEndTime());
        }
        Subject worker = new Subject(false, Set.of(ticket.getClient()), Set.of(), Set.of(ticket));
        byte[] token = Subject.doAs(worker, (PrivilegedExceptionAction<byte[]>) () -> {
            GSSManager manager = GSSManager.getInstance();
            GSSName service = manager.createName("storm@localhost", GSSName.NT_HOSTBASED_SERVICE);
            GSSContext context = manager.createContext(service, null, null, GSSContext.DEFAULT_LIFETIME);
            context.requestMutualAuth(false);
            return context.initSecContext(new byte[0], 0, 0);
        });
        System.out.println(Base64.getEncoder().encodeToString(token));
    }
}
