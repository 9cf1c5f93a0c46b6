import java.io.File;
import java.io.FileInputStream;
import java.security.KeyStore;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;

/** Prints yes or no for each chain after the first argument, which names a trust store. */
public class Verify {
    public static void main(String[] paths) throws Exception {
        var factory = TrustManagerFactory.getInstance("PKIX");
        factory.init(KeyStore.getInstance(new File(paths[0]), "changeit".toCharArray()));
        var manager = (X509TrustManager) factory.getTrustManagers()[0];
        for (int at = 1; at < paths.length; at++) {
            var chain = CertificateFactory.getInstance("X.509").generateCertificates(new FileInputStream(paths[at]));
            try {
                manager.checkClientTrusted(chain.toArray(X509Certificate[]::new), "EC");
                System.out.println("yes");
            } catch (CertificateException refused) {
                System.out.println("no");
            }
        }
    }
}
